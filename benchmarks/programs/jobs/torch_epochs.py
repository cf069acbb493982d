"""A plain PyTorch loop with a worker, validation and a checkpoint. The argument scales its data."""

import sys

import torch
from images import Images, classifier
from length import TIMES
from torch.utils.data import DataLoader

scale = int(sys.argv[1]) if sys.argv[1:] else 1
training = DataLoader(Images(32_000 * scale), 64, shuffle=True, num_workers=1)
validation = DataLoader(Images(16_000 * scale), 64)
model = classifier()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(14 * TIMES):
    model.train()
    for images, labels in training:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
    model.eval()
    with torch.no_grad():
        right = sum((model(images).argmax(1) == labels).sum() for images, labels in validation)
    torch.save({"model": model.state_dict(), "right": right}, "last.pt")
