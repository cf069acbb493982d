"""What every framework does in a rank: importing itself, seeding, and setting up Keras."""

import contextlib
import functools
import importlib
import random
import sys
from typing import Any

from expt.config.schema import Config
from expt.errors import BadKey, LaunchError
from expt.frameworks import native_pools
from expt.hook._expt_hook.imports import PatchingFinder
from expt.step import Context
from expt.workloads.base import POLICIES


def keras_variables(backend: str) -> dict[str, str]:
    """Keras imports matplotlib, so replace a notebook's backend, which may not be installed."""
    return {"KERAS_BACKEND": backend, "MPLBACKEND": "agg"}


def preload(*modules: str) -> None:
    """Import what is installed. A rank that misses something says so itself."""
    with contextlib.suppress(ImportError):
        for module in modules:
            importlib.import_module(module)
    native_pools.find()


def load(framework: str, config: Config) -> Any:
    """Import a framework that is an extra of the same name."""
    try:
        return importlib.import_module(framework)
    except ImportError as error:
        asker = f"workload.framework={framework}: {sys.executable}"
        if "KERAS_BACKEND" in config.env:
            asker = f"env.KERAS_BACKEND={framework}: Keras"
        raise LaunchError(f"{asker} cannot load it ({error}). Install expt[{framework}]") from None


def seed_of(context: Context) -> int:
    return (context.seed + context.rank) % 2**31


def set_up_keras(keras: Any, context: Context) -> None:
    keras.utils.set_random_seed(seed_of(context))
    keras.mixed_precision.set_global_policy(POLICIES[context.precision])


def set_up_without_keras(context: Context) -> None:
    """Seed Python and NumPy, and set Keras up only if it is imported, which takes seconds."""
    import numpy as np

    random.seed(seed_of(context))
    np.random.seed(seed_of(context))
    patch = functools.partial(set_up_keras, context=context)
    sys.meta_path.insert(0, PatchingFinder({"keras": patch}))


def require_gpus(context: Context, visible: int, title: str, software: str) -> None:
    """Raise LaunchError if the framework sees fewer GPUs than the rank was given."""
    if visible < context.gpus:
        raise LaunchError(
            f"was given {context.gpus} GPUs, but {title} sees {visible}. Install {software} "
            "and its driver, or use placement.gpus_per_rank=0"
        )


def require_keras_backend(config: Config, framework: str) -> None:
    """Raise BadInput if a function's Keras would run on another framework than expt sets up."""
    backend = config.env.get("KERAS_BACKEND", framework)
    if backend != framework and config.workload.program() is None:
        raise BadKey(
            "env.KERAS_BACKEND",
            f"is {backend}, but workload.framework is {framework}. Either key is enough.",
        )
