"""PyTorch with a DataLoader, and with DDP where it is started as torchrun would."""

import argparse
import os
import pickle
import time
from pathlib import Path

import torch
from steplog import log
from torch.utils.data import DataLoader, Dataset, DistributedSampler


class Sequences(Dataset):
    def __init__(self, rows, cpu_ms=0.0):
        self.rows, self.cpu_ms = rows, cpu_ms

    def __len__(self):
        return self.rows

    def __getitem__(self, index):
        until = time.thread_time() + self.cpu_ms / 1e3
        while time.thread_time() < until:
            pass
        return torch.full((7, 4), index / self.rows)


def time_first(sequences):
    """So the leading dimension is not the batch's size."""
    return torch.stack(sequences, dim=1)


class Model(torch.nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.layer = seconds, torch.nn.Linear(4, 1)

    def forward(self, x):
        time.sleep(self.seconds)
        with torch.autocast("cpu", torch.bfloat16, enabled=OPTIONS.autocast):
            return self.layer(x).float()


def validate(model):
    model.eval()
    with torch.no_grad():
        for batch in DataLoader(Sequences(24), 8, collate_fn=time_first):
            model(batch)
    model.train()
    torch.save(model.state_dict(), "weights.pt")
    log("aside")


def main():
    model, data, sampler = Model(OPTIONS.sleep), Sequences(OPTIONS.rows, OPTIONS.cpu_ms), None
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
        total = torch.tensor(int(os.environ["RANK"]) + 1)
        torch.distributed.all_reduce(total)
        print("TOTAL", int(total))
        model, sampler = torch.nn.parallel.DistributedDataParallel(model), DistributedSampler(data)
    workers = (
        {"num_workers": 1, "multiprocessing_context": OPTIONS.worker} if OPTIONS.worker else {}
    )
    loader = DataLoader(data, 16, sampler=sampler, collate_fn=time_first, **workers)
    optimizer, criterion = torch.optim.SGD(model.parameters(), 0.01), torch.nn.MSELoss()
    late = OPTIONS.late * int(os.environ.get("RANK", 0))
    for _ in range(1_000_000):
        for number, batch in enumerate(loader, 1):
            time.sleep(late)
            loss = criterion(model(batch), batch[..., :1])
            loss.backward()
            pickle.dumps(loss.detach())  # which calls torch.save, and is no checkpoint
            if number % OPTIONS.accumulate == 0:
                optimizer.step()
                optimizer.zero_grad()
                log(OPTIONS.accumulate * batch.shape[1])
        if OPTIONS.validate:
            validate(model)


parser = argparse.ArgumentParser()
for name, default in {
    "rows": 10**6,
    "sleep": 0.03,
    "cpu-ms": 0.0,
    "late": 0.0,
    "accumulate": 1,
    "worker": "",
}.items():
    parser.add_argument(f"--{name}", type=type(default), default=default)
parser.add_argument("--validate", action="store_true")
parser.add_argument("--autocast", action="store_true")
OPTIONS = parser.parse_args()
if __name__ == "__main__":
    try:
        main()
    finally:
        Path("after_the_loop").touch()
