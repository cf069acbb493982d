"""JAX's instrumentor."""

from ..core.instrumentors import Instrumentor
from . import functions

INSTRUMENTOR = Instrumentor("JAX", oldest="0.4.30", newest="0.10", patches={"jax": functions.patch})
