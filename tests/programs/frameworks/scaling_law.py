"""A data-parallel job whose steps sleep by a law, so that its scaling is known on any machine.

It runs under a launcher, or with --spawn starts its own ranks.
"""

import argparse
import os
import tempfile
import time

import torch
import torch.distributed as dist


def pass_round(token, rank, ranks, seconds):
    """Each rank in turn holds the token for so long, while all others wait."""
    for holder in range(ranks):
        if holder == rank:
            time.sleep(seconds)
        dist.broadcast(token, holder)


def train(rank, options, store=None):
    ranks = options.spawn or int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", store and f"file://{store}", rank=rank, world_size=ranks)
    layer = torch.nn.Linear(64, 64)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    optimizer, token = torch.optim.SGD(model.parameters(), 0.01), torch.zeros(1)
    share = 1 if options.weak else ranks
    for _ in range(options.steps):
        time.sleep(options.seconds * (options.serial + (1 - options.serial) / share))
        time.sleep(options.late * (rank == ranks - 1 > 0))
        model(torch.rand(64 // share, 64)).sum().backward()
        if options.each and ranks > 1:
            pass_round(token, rank, ranks, options.each)
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    defaults = {"steps": 200, "seconds": 0.1, "serial": 0.0, "each": 0.0, "late": 0.0, "spawn": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--weak", action="store_true")
    given = parser.parse_args()
    if given.spawn:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(train, (given, f"{folder}/store"), given.spawn)
    else:
        train(int(os.environ["RANK"]), given)
