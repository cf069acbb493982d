"""A transformer that trains until a count of steps, and is evaluated every 400."""

import torch
from length import TIMES
from torch import nn

layer = nn.TransformerEncoderLayer(64, 4, 256, dropout=0.0, batch_first=True)
model = nn.Sequential(nn.Embedding(100, 64), nn.TransformerEncoder(layer, 2), nn.Linear(64, 100))
optimizer = torch.optim.AdamW(model.parameters())
last_step, step = 2800 * TIMES, 0


def loss():
    ids = torch.randint(100, (16, 65))
    return nn.functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())


while True:
    optimizer.zero_grad()
    loss().backward()
    optimizer.step()
    step += 1
    if step % 400 == 0:
        model.eval()
        with torch.no_grad():
            print(step, sum(loss() for _ in range(400)) / 400)
        model.train()
        torch.save(model.state_dict(), "last.pt")
    if step >= last_step:
        break
