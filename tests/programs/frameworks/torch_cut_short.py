"""Epochs of four 30 ms steps of 8 samples, from loops that stop before their data ends.

The argument says how they read it.
"""

import itertools
import sys
import time

import torch
from steplog import log
from torch.utils.data import DataLoader, Dataset

WAY = sys.argv[1]


class Rows(Dataset):
    """The fourth batch of 16 is slow, so a worker that has begun it is slow to stop."""

    def __init__(self, rows, seconds=0):
        self.rows, self.seconds = rows, seconds

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        time.sleep(self.seconds if index == 48 else 0)
        return torch.ones(4)


def first(count, loader):
    """Takes one batch more than it yields."""
    for number, batch in enumerate(loader):
        if number == count:
            break
        yield batch


def joined(batches):
    """Four at a time. The loader's iterator is closed before the last ones are used."""
    while some := list(itertools.islice(batches, 4)):
        yield torch.cat(some)


model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
workers = {"num_workers": 1, "multiprocessing_context": "fork"}
validation = DataLoader(Rows(800), 16)
if WAY == "slow_workers":
    validation = DataLoader(Rows(800, 0.3), 16, **workers)
elif WAY == "persistent_workers":
    validation = DataLoader(Rows(800), 16, persistent_workers=True, **workers)
training = DataLoader(Rows(800), 8)
endless = iter(DataLoader(Rows(10**6), 8))
across_passes = joined(batch for _ in itertools.count() for batch in DataLoader(Rows(14), 2))
epochs = {
    "one_training_pass": lambda: itertools.islice(endless, 4),
    "steps_across_passes": lambda: itertools.islice(across_passes, 4),
    "used_after_closing": lambda: joined(itertools.islice(DataLoader(Rows(800), 2), 15)),
}
for _ in range(10_000):
    for batch in epochs.get(WAY, lambda: first(4, training))():
        time.sleep(0.03)
        model(batch).sum().backward()
        optimizer.step()
        log(len(batch))
    if WAY != "no_validation":
        log(0)
        with torch.no_grad():
            for batch in first(2, validation):
                model(batch)
        log("aside")
