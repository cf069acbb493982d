"""The instrumentor of tf_keras, which is Keras 2 under another name."""

from .core.instrumentors import Instrumentor
from .keras import models

INSTRUMENTOR = Instrumentor(
    "tf_keras", oldest="2.14", newest="2.22", patches={"tf_keras": models.patch}
)
