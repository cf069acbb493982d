"""PyTorch's instrumentor."""

from ..core.instrumentors import Instrumentor
from . import modules

INSTRUMENTOR = Instrumentor(
    "PyTorch",
    oldest="2.0",
    newest="2.13",
    patches={"torch": modules.patch, "torch._dynamo": modules.patch_compiler},
)
