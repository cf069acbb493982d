"""Prints the CPU microseconds of a PyTorch step that sleeps, and those of its watcher."""

import contextlib
import os
import statistics
import sys
import time
from pathlib import Path

import torch


def watcher_seconds():
    """A watcher is a fork of `expt exec` in this folder."""
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_here = os.readlink(folder / "cwd") == os.getcwd()
            if is_here and b"expt\0exec" in (folder / "cmdline").read_bytes():
                return int((folder / "schedstat").read_text().split()[0]) / 1e9
    return 0.0


torch.set_num_threads(1)
seconds, steps = float(sys.argv[1]), int(sys.argv[2])
model = torch.nn.Linear(4, 1)
optimizer, used, before = torch.optim.SGD(model.parameters(), 0.01), [], watcher_seconds()
for batch in torch.utils.data.DataLoader(torch.ones(2 * steps, 4), 2):
    model(batch).sum().backward()
    optimizer.step()
    time.sleep(seconds)
    used.append(time.process_time())
own = statistics.median(later - earlier for earlier, later in zip(used, used[100:], strict=False))
print(1e4 * own, 1e6 * (watcher_seconds() - before) / steps)
