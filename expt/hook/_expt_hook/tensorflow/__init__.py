"""TensorFlow's instrumentor."""

from ..core.instrumentors import Instrumentor
from . import functions

INSTRUMENTOR = Instrumentor(
    "TensorFlow", oldest="2.12", newest="2.22", patches={"tensorflow": functions.patch}
)
