import compileall
import copy
import functools
import os
import signal
import sys

import pytest
from hypothesis import HealthCheck, settings

from expt.config.groups import Groups
from tests.support import PROGRAMS, ROOT, Shell

QUICK_WITHOUT = {"shell", "module_shell", "daemons", "tensorflow"}
"""The fixtures and markers that make a test slow."""
SLOW_FILES = {"tracking/test_browser.py", "rehearsal/test_events.py", "rehearsal/test_hook.py"}
"""Files that a quick run does not even collect."""
SLOW_TESTS = {
    "test_bash_completes_verbs_options_keys_and_values",
    "test_real_machines_agree_with_hwloc",
}
NEVER_IN_A_QUICK_RUN = {"tensorflow", "keras", "mlflow"}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=10)

for name in [n for n in os.environ if n.startswith(("MLFLOW_", "SLURM")) or "_VISIBLE_DEV" in n]:
    del os.environ[name]
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
# A shell's background job ignores SIGINT, and one under nohup SIGHUP. So would the programs that
# tests send them to, unless this process handles them.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.default_int_handler)


def is_quick_run(config):
    return config.getoption("markexpr").startswith("not slow")


def is_slow_file(path):
    return any(path.match(name) for name in SLOW_FILES)


def pytest_configure(config):
    """A quick run tries ten examples of a property, not a hundred. In the processes that its tests
    start, importing TensorFlow or MLflow fails."""
    settings.load_profile("quick" if is_quick_run(config) else "seeded")
    if is_quick_run(config):
        folders = [str(PROGRAMS / "refused"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each process that a test starts would compile expt anew."""
    compileall.compile_dir(ROOT / "expt", quiet=1)


def pytest_ignore_collect(collection_path, config):
    return True if is_quick_run(config) and is_slow_file(collection_path) else None


@pytest.fixture(scope="session", autouse=True)
def compositions_are_shared():
    """Hydra composes each choice of the shipped options once a run, as it does once a command."""
    through_hydra = Groups.through_hydra
    shipped = functools.cache(lambda overrides: through_hydra(Groups(), overrides))

    def cached(groups, overrides):
        if groups.config_dirs:
            return through_hydra(groups, overrides)
        return copy.deepcopy(shipped(tuple(overrides)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Groups, "through_hydra", cached)
        yield


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as opened:
        yield opened


@pytest.fixture(scope="module")
def module_shell(tmp_path_factory):
    with Shell(tmp_path_factory.mktemp("module")) as opened:
        yield opened


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A module's tests share sweeps and servers, so they stay on one worker.

    Those that start expt or a daemon, or import TensorFlow, are slow.
    """
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))
        needs = {*item.fixturenames, *(marker.name for marker in item.iter_markers())}
        if needs & QUICK_WITHOUT or is_slow_file(item.path) or item.originalname in SLOW_TESTS:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def quick_tests_import_nothing_heavy(request):
    """Fails the first test of a quick run after which a heavy library is found imported."""
    yield
    if not is_quick_run(request.config):
        return
    if imported := NEVER_IN_A_QUICK_RUN.intersection(sys.modules):
        request.session.shouldfail = "a quick run imported a heavy library"
        pytest.fail(f"{', '.join(imported)} was imported: mark the test slow, or import it later")
