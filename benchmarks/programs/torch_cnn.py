"""Trains a small convolutional network in PyTorch, from a DataLoader with a worker."""

import torch
from step_log import logged
from torch import nn

BATCH = 64


class Images(torch.utils.data.Dataset):
    def __len__(self):
        return 1_000_000

    def __getitem__(self, index):
        image = torch.rand(3, 36, 36)[:, 2:34, 2:34]
        return (image.flip(2) - image.mean()) / image.std(), index % 10


def make_step():
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(64 * 6 * 6, 10)),
    )
    optimizer = torch.optim.Adam(model.parameters())
    batches = iter(torch.utils.data.DataLoader(Images(), BATCH, num_workers=1))

    def step():
        images, labels = next(batches)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    return logged(step, BATCH)


def build():
    from expt import Step

    return Step(make_step(), items=BATCH, unit="samples/s")


if __name__ == "__main__":
    step = make_step()
    while True:
        step()
