import contextlib

from expt import plugins, schedulers
from expt.config.schema import Launcher
from expt.errors import BadKey


def test_a_module_that_schedulers_share_is_refused_as_a_launcher():
    found = []
    for name in plugins.names("expt.schedulers"):
        with contextlib.suppress(BadKey):
            found += [name] * bool(schedulers.find(Launcher(name=name)))
    assert found == ["gpu_pool", "local", "slurm"]
