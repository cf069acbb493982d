"""`python gpu_torch.py KIND [clock]`: a PyTorch loop on a GPU, or a small one without.

`convolutions` keeps the GPU busy, `small` is bound by its launches, and `graph` replays those as a
CUDA graph. With `clock` it times itself by CUDA events, and prints its steps a second.
"""

import sys
import time

import torch
from torch import nn

KIND, DEVICE = sys.argv[1], "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 128 if DEVICE == "cuda" else 1
torch.manual_seed(0)
if KIND == "convolutions":
    blocks = [x for _ in range(6) for x in (nn.Conv2d(128, 128, 3, padding=1), nn.ReLU())]
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)
    model, shape = nn.Sequential(nn.Conv2d(3, 128, 3), *blocks, *head), (3, 48, 48)
else:
    blocks = [x for _ in range(8) for x in (nn.Linear(256, 256), nn.ReLU())]
    model, shape = nn.Sequential(*blocks, nn.Linear(256, 10)), (256,)
model.to(DEVICE)
optimizer = torch.optim.AdamW(model.parameters(), capturable=KIND == "graph")
inputs = torch.randn(BATCH, *shape, device=DEVICE)
labels = torch.randint(10, (BATCH,), device=DEVICE)


def step():
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(inputs), labels).backward()
    optimizer.step()


if KIND == "graph":
    with torch.cuda.stream(side := torch.cuda.Stream()):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        step()
    step = graph.replay


def pace_on_cpu(seconds):
    steps, start = 0, time.monotonic()
    while time.monotonic() < start + seconds:
        step()
        steps += 1
    return steps / (time.monotonic() - start)


def pace_on_gpu(seconds):
    first, last = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    steps, deadline = 0, time.monotonic() + seconds
    first.record()
    while time.monotonic() < deadline:
        step()
        steps += 1
    last.record()
    last.synchronize()
    return 1e3 * steps / first.elapsed_time(last)


if "clock" in sys.argv:
    pace = pace_on_gpu if DEVICE == "cuda" else pace_on_cpu
    pace(1)
    print(pace(2))
else:
    for _ in range(200_000):
        step()
