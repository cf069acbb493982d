"""Keras's instrumentor."""

from ..core.instrumentors import Instrumentor
from . import models

INSTRUMENTOR = Instrumentor(
    "Keras",
    oldest="2.12",
    newest="3.16",
    patches={
        "keras": models.patch,
        "keras.api._v2.keras": models.watch_save_functions,  # `tf.keras`, in Keras 2
    },
)
