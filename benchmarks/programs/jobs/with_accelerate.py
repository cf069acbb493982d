"""Accelerate, which adds up four batches for each update and stops at a count of updates."""

import torch
from accelerate import Accelerator
from images import Images, classifier
from length import TIMES
from torch.utils.data import DataLoader
from tqdm import tqdm

accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4)
model = classifier()
model, optimizer, training, validation = accelerator.prepare(
    model,
    torch.optim.Adam(model.parameters()),
    DataLoader(Images(48_000), 32, shuffle=True),
    DataLoader(Images(16_000), 64),
)
updates, most_updates = 0, 2500 * TIMES
for _ in range(100):
    for images, labels in tqdm(training):
        with accelerator.accumulate(model):
            accelerator.backward(torch.nn.functional.cross_entropy(model(images), labels))
            optimizer.step()
            optimizer.zero_grad()
        updates += accelerator.sync_gradients
        if updates >= most_updates:
            break
    with torch.no_grad():
        print(sum((model(images).argmax(1) == labels).sum() for images, labels in validation))
    if updates >= most_updates:
        break
