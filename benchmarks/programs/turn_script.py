"""A PyTorch script whose every update adds up many batches, which makes its turns long.

It prints when each batch began and ended. It calls no module, as a turn could end at such a call.
The arguments are the loader's workers, the batch's size and the batches of an update.
"""

import json
import os
import sys
import time

import torch
from jobs.images import Images
from torch.nn import functional

workers, batch, batches_an_update = map(int, sys.argv[1:])
if has_peers := "WORLD_SIZE" in os.environ:
    torch.distributed.init_process_group("gloo")
shapes = ((16, 3, 3, 3), (32, 16, 3, 3), (64, 32, 3, 3), (10, 1024))
weights = [(0.05 * torch.randn(shape)).requires_grad_() for shape in shapes]
optimizer = torch.optim.SGD(weights, 1e-4)
loader = iter(torch.utils.data.DataLoader(Images(10**9), batch, num_workers=workers))
while True:
    times = []
    optimizer.zero_grad()
    for _ in range(batches_an_update):
        start = time.monotonic()
        images, labels = next(loader)
        for kernel in weights[:-1]:
            images = functional.conv2d(images, kernel, stride=2, padding=1).relu()
        functional.cross_entropy(images.flatten(1) @ weights[-1].T, labels).backward()
        if has_peers:
            torch.distributed.all_reduce(weights[-1].detach().clone())
        times.append((start, time.monotonic()))
    print("STEPS", json.dumps(times), flush=True)
    optimizer.step()
