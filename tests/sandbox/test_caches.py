import pytest

from expt.sandbox import caches


def usual(directory="/data/me/project", **variables):
    return caches.usual({"HOME": "/home/me", **variables}, directory)


def test_the_usual_caches_and_those_that_variables_name_are_found():
    found = usual(TRITON_CACHE_DIR="/data/me/triton", HF_HOME="/data/me/hf")
    assert {"/home/me/.cache", "/data/me/triton", "/data/me/hf/hub"} <= set(found)
    assert "/home/me/.clearml/cache" in found and "/home/me/.clearml" not in found


@pytest.mark.parametrize("name", ["XDG_CACHE_HOME", "HF_HOME", "TRITON_CACHE_DIR", "TORCH_HOME"])
@pytest.mark.parametrize("folder", ["/data/me", "/scratch/me", ".", "/tmp", "/home/me", "/"])
def test_a_variable_that_names_a_folder_of_results_does_not_expose_it(name, folder):
    found = usual(**{name: folder})
    assert not {folder, "/data/me/project"} & set(found)


def test_a_project_inside_a_cache_stays_protected():
    assert "/home/me/.cache" not in usual("/home/me/.cache/project")
