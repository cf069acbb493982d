import pytest

from tests.support import ROOT, need

FRAMEWORKS = ROOT / ".venv/frameworks/site-packages"


@pytest.fixture(autouse=True, scope="module")
def frameworks_are_on_the_path():
    """For the programs that the tests start, and not for the tests' own process."""
    need(FRAMEWORKS.exists(), "PyTorch and JAX, which `make test-sites` installs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(FRAMEWORKS), prepend=":")
        yield
