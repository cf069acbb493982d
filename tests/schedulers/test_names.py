import contextlib
from types import SimpleNamespace

from expt import plugins, schedulers
from expt.config.schema import Launcher
from expt.errors import BadKey


def test_a_module_that_schedulers_share_is_refused_as_a_launcher():
    found = []
    for name in plugins.names("expt.schedulers"):
        with contextlib.suppress(BadKey):
            found += [name] * bool(schedulers.find(Launcher(name=name)))
    assert found == ["gpu_pool", "local", "slurm"]


def test_a_scheduler_that_extends_the_local_one_can_hold_machines_for_a_real_job(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)

    class Extended(type(schedulers.find(Launcher(name="local")))):
        pass

    with Extended().hold(SimpleNamespace(hosts=["here"]), Launcher()) as allocation:
        assert len(allocation.machines) == 1
