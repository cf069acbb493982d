"""A recurrent network on sequences that are sorted from short to long, with time first."""

import torch
from length import TIMES

lengths = torch.linspace(10, 120, 16 * 1500).long().tolist()
loader = torch.utils.data.DataLoader(
    lengths, 16, collate_fn=lambda batch: torch.rand(max(batch), len(batch), 32)
)
model = torch.nn.GRU(32, 64)
optimizer = torch.optim.Adam(model.parameters())
for _ in range(5 * TIMES):
    for sequences in loader:
        optimizer.zero_grad()
        model(sequences)[0].square().mean().backward()
        optimizer.step()
