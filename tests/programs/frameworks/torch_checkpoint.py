"""`torch_checkpoint.py FROM TO`: trains on from a checkpoint, if any, and writes another.

Late in the job it does what a rehearsal would never see.
"""

import json
import os
import pickle
import sys

import torch
from safetensors.torch import save_file
from torch import nn
from torch.utils.data import DataLoader, Dataset

unseeded = torch.rand(()).item()
torch.manual_seed(0)
IMAGES, SETTINGS = torch.randn(32, 3, 6, 6), {"shift": 0}


class Shifted(Dataset):
    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        return IMAGES[index] + SETTINGS["shift"]


model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Linear(64, 1))
model[1].requires_grad_(False)
optimizers = [
    torch.optim.AdamW(model[0].parameters(), 0.01, fused=True),
    torch.optim.SGD(model[1:].parameters(), 0.01, momentum=0.9),
]
parts, loader = [model, *optimizers], DataLoader(Shifted(), 8, shuffle=True)
for part, saved in (
    zip(parts, torch.load(sys.argv[1]), strict=True) if os.path.exists(sys.argv[1]) else ()
):
    part.load_state_dict(saved)
losses, in_force = [], None
for epoch in range(6):
    SETTINGS["shift"] = epoch // 2
    model[1].requires_grad_(epoch > 2)
    for number, x in enumerate(loader):
        model.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        for optimizer in optimizers:
            optimizer.step()
        group = optimizers[1].param_groups[0]
        in_force = in_force or [loader.num_workers, group["fused"], model[0].weight.stride(1)]
        if (epoch, number) == (3, 1):
            next(iter(loader))
    if epoch == 1:
        torch.save([part.state_dict() for part in parts], sys.argv[2])
        save_file(model.state_dict(), "weights.safetensors")
    if epoch == 4:
        losses.append(model[0](x).view(len(x), -1).square().mean())
        model[0].weight.data.view(-1)[:50] = 0
late = DataLoader(Shifted(), 8, shuffle=True)
list(late)
pickle.dumps(torch.save)
saved = torch.load(sys.argv[2])
seen = {
    "losses": [loss.item() for loss in losses],
    "saved": repr([list(saved[0]), saved[2]["param_groups"], late.num_workers]),
    "in_force": in_force,
    "unseeded": unseeded,
}
print(json.dumps(seen))
