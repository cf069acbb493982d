"""A data-parallel job whose steps sleep by a law, so that its scaling is known on any machine.

It runs under a launcher, or with --spawn starts its own ranks.
"""

import argparse
import os
import tempfile
import time

import torch
import torch.distributed as dist


def simulated_network(seconds, bucket):
    """Stands in for the all-reduce, which takes a machine with few cores too long for a law."""
    with torch.profiler.record_function("gloo:all_reduce"):
        time.sleep(seconds)
    done = torch.futures.Future()
    done.set_result(bucket.buffer())
    return done


def train(rank, options, store=None):
    ranks = options.spawn or int(os.environ["WORLD_SIZE"])
    dist.init_process_group("gloo", store and f"file://{store}", rank=rank, world_size=ranks)
    layer = torch.nn.Linear(64, 64)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    network = (options.each or 0.0) * (ranks - 1)
    if options.each is not None:
        model.register_comm_hook(network, simulated_network)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    share = 1 if options.weak else ranks
    work = options.seconds * (options.serial + (1 - options.serial) / share)
    work, due = work + options.late * (rank == ranks - 1 > 0), time.monotonic() - network
    # On a simulated network the real work is part of the law's time, so a late step is made up for.
    least = work if options.each is None else work / 2
    for _ in range(options.steps):
        due = max(due + network + work, time.monotonic() + least)
        time.sleep(max(due - time.monotonic(), 0.0))
        model(torch.rand(64 // share, 64)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    defaults = {"steps": 200, "seconds": 0.1, "serial": 0.0, "late": 0.0, "spawn": 0}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--weak", action="store_true")
    parser.add_argument("--each", type=float, help="simulate a network: seconds a further rank")
    given = parser.parse_args()
    if given.spawn:
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(train, (given, f"{folder}/store"), given.spawn)
    else:
        train(int(os.environ["RANK"]), given)
