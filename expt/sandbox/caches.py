"""The download and compiler caches, which a rehearsal really writes."""

import getpass
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_IN_HOME = (
    ".cache",
    ".keras/datasets",
    ".keras/models",
    ".keras/keras.json",
    "tensorflow_datasets",
    "scikit_learn_data",
    "nltk_data",
    "gensim-data",
    ".clearml/cache",
    ".triton",
    ".nv",
    ".cupy",
    ".config/miopen",
    ".ccache",
    ".apptainer/cache",
    ".singularity/cache",
)
_IN_TEMPORARY_FOLDER = ("torchinductor_{user}", "tfhub_modules", "data-gym-cache")
_OF_HUGGING_FACE = ("hub", "datasets", "modules", "xet", "assets", "metrics", "evaluate")

_BELOW_VARIABLE = {
    "XDG_CACHE_HOME": ("huggingface", "torch", "torch_extensions", "pip", "uv", "matplotlib"),
    "HF_HOME": _OF_HUGGING_FACE,
    "TORCH_HOME": ("hub",),
    "KERAS_HOME": ("datasets", "models", "keras.json"),
}
_VARIABLES = (
    "XDG_CACHE_HOME",
    "HF_HUB_CACHE",
    "HF_DATASETS_CACHE",
    "TRANSFORMERS_CACHE",
    "TFDS_DATA_DIR",
    "TFHUB_CACHE_DIR",
    "KAGGLEHUB_CACHE",
    "CLEARML_CACHE_DIR",
    "WANDB_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "JAX_COMPILATION_CACHE_DIR",
    "MIOPEN_USER_DB_PATH",
    "MIOPEN_CUSTOM_CACHE_DIR",
    "NUMBA_CACHE_DIR",
    "PYTHONPYCACHEPREFIX",
    "UV_CACHE_DIR",
    "APPTAINER_CACHEDIR",
)
# People also point those variables at their whole scratch folder, which holds their results.
_NAME_OF_A_CACHE = re.compile(
    r"cache|hub|datasets|tfds|triton|inductor|extensions|miopen|^hf|huggingface", re.IGNORECASE
)

# Where an MPI launcher or a GPU's daemon keeps files that it shares with the ranks.
_SHARED_WITH_DAEMONS = re.compile(
    r"PMIX_DSTORE_\w+_BASE_PATH|PMIX_GDS_SHMEM\w*_PATH|OMPI_MCA_orte_jobfam_session_dir"
    r"|OMPI_FILE_LOCATION|PMIX_SERVER_TMPDIR|CUDA_MPS_PIPE_DIRECTORY"
)


def usual(environment: Mapping[str, str], directory: str) -> list[str]:
    """Return the caches of a program that has this environment and runs in `directory`.

    A folder that holds the program's directory, the home folder or all temporary files is no cache.
    """
    home = Path(environment.get("HOME") or Path.home())
    temporary = Path(environment.get("TMPDIR") or "/tmp")
    precious = [Path(os.path.realpath(x)) for x in (directory, home, temporary, "/tmp", "/dev/shm")]
    found = (os.path.realpath(Path(directory, x)) for x in _named(environment, home, temporary))
    return [x for x in dict.fromkeys(found) if not any(p.is_relative_to(x) for p in precious)]


def _named(environment: Mapping[str, str], home: Path, temporary: Path) -> Iterator[Path]:
    yield from (home / name for name in _IN_HOME)
    yield from (temporary / name.format(user=_user()) for name in _IN_TEMPORARY_FOLDER)
    for name, value in environment.items():
        folder = Path(os.path.expanduser(value))
        is_cache = name in _VARIABLES and _NAME_OF_A_CACHE.search(folder.name)
        if value and (is_cache or _SHARED_WITH_DAEMONS.fullmatch(name)):
            yield folder
        elif value:
            yield from (folder / part for part in _BELOW_VARIABLE.get(name, ()))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid_{os.getuid()}"
