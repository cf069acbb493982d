"""`torch_checkpoint.py FROM TO`: trains on from a checkpoint, if any, and writes another."""

import json
import os
import sys

import torch
from safetensors.torch import save_file
from torch import nn

torch.manual_seed(0)
model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(64, 1))
optimizer = torch.optim.AdamW(model.parameters())
data = torch.utils.data.TensorDataset(torch.randn(32, 3, 6, 6))
loader = torch.utils.data.DataLoader(data, 8, shuffle=True)
if os.path.exists(sys.argv[1]):
    saved = torch.load(sys.argv[1])
    model.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
losses = []
for _ in range(3):
    for (x,) in loader:
        optimizer.zero_grad()
        losses.append(model(x).square().mean())
        losses[-1].backward()
        optimizer.step()
torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, sys.argv[2])
save_file(model.state_dict(), "weights.safetensors")
seen = {
    "losses": [loss.item() for loss in losses],
    "saved": repr([list(model.state_dict()), optimizer.state_dict()["param_groups"]]),
    "in_force": [loader.num_workers, optimizer.param_groups[0]["fused"], model[0].weight.stride(1)],
}


class Viewing(nn.Conv2d):
    def forward(self, x):
        return super().forward(x).view(len(x), -1)


seen["late_model"] = list(Viewing(3, 4, 3)(x).shape)
print(json.dumps(seen))
