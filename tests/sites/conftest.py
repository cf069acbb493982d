"""Tests against software that sites have. `make test-sites` runs them, and `make test` does not."""

from pathlib import Path

import pytest

from tests.sites import software

LONGEST_FILES = {"test_kills.py", "test_manual.py"}


@pytest.fixture(scope="session")
def site_venv():
    """An environment that an ordinary user can run, with expt and all it needs but `mpich`."""
    with software.ordinary_folder() as venv:
        software.install_expt("3.12", venv)
        yield venv


@pytest.fixture
def user_shell(site_venv):
    """A shell of someone who is not root, with `site_venv` active."""
    user = software.ordinary_user()
    with software.ordinary_folder() as home, software.VenvShell(home, site_venv, user) as shell:
        yield shell


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The longest files start first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.sites)
