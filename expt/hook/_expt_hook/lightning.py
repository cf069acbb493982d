"""Lightning's instrumentor, for the package of its shorter name."""

from . import pytorch_lightning

INSTRUMENTOR = pytorch_lightning.INSTRUMENTOR._replace(
    patches={"lightning.pytorch.loops.fit_loop": pytorch_lightning.patch}
)
