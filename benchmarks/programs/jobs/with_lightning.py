"""Lightning, with validation and its own checkpoint after each epoch."""

import pytorch_lightning as lightning
import torch
from images import Images, classifier
from length import TIMES
from torch.utils.data import DataLoader


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = classifier()

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch, number):
        self.log("loss", self.training_step(batch, number))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


trainer = lightning.Trainer(accelerator="cpu", max_epochs=6 * TIMES, logger=False)
trainer.fit(Model(), DataLoader(Images(48_000), 64), DataLoader(Images(24_000), 64))
