"""`torch_traps.py DATA [BATCH [PASSES [RATE]]]`: ways in which a change from inside goes wrong."""

import os
import random
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

WAY = sys.argv[1]
BATCH, PASSES, RATE = (float(x) for x in [*sys.argv[2:], *(8, 1, 0.01)[len(sys.argv) - 2 :]])
IMAGES = torch.randn(2048, 3, 6, 6)


class Samples(Dataset):
    def __init__(self):
        self.generator, self.reads, self.epoch = random.Random(0), 0, 0

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        self.reads += 1
        added = {
            "own_generator": self.generator.random,
            "augmented": random.random,
            "counter": lambda: self.reads / 100,
            "set_epoch": lambda: self.epoch,
            "global_epoch": lambda: float(os.environ["SHIFT"]) + random.random(),
            "worker_seed": random.random,
        }
        return IMAGES[index] + added.get(WAY, float)(), index % 3


class Stream(IterableDataset):
    def __iter__(self):
        return ((image, 0) for image in IMAGES)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution, self.head = nn.Conv2d(3, 4, 3), nn.Linear(64, 3)

    def forward(self, x):
        x = self.convolution(x).relu()
        return self.head(x.flatten(1))


data, model = Stream() if WAY == "stream" else Samples(), Net()
seeding = random.seed if WAY == "worker_seed" else None
loader = DataLoader(data, int(BATCH), shuffle=WAY != "stream", worker_init_fn=seeding)
optimizer = torch.optim.AdamW(model.parameters(), RATE)
for done in range(50):
    data.epoch, os.environ["SHIFT"] = done * (WAY == "set_epoch"), str(done)
    for number, (x, y) in enumerate(loader, 1):
        scores = model(x)
        scores.detach().numpy()
        (nn.functional.cross_entropy(scores, y) / PASSES).backward()
        if number % PASSES == 0:
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            optimizer.zero_grad()
        time.sleep(0.005)
