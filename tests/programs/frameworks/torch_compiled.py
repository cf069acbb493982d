"""Serves a compiled model of many kinds of module, and counts the graphs that it came to."""

import sys
import time

import torch
from steplog import log

graphs = []


def backend(graph, _):
    graphs.append(graph)
    return graph


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.LayerNorm(4))

    def forward(self, x):
        x = self.layers(x)
        torch._dynamo.graph_break()
        return x.relu()


model = torch.compile(torch.nn.Sequential(Block(), Block()).eval(), backend=backend)
with torch.no_grad():
    model(torch.ones(12, 4))
    print("GRAPHS", [len(graph.graph.nodes) for graph in graphs], flush=True)
    for _ in range(int(sys.argv[1])):
        time.sleep(0.02)
        model(torch.ones(12, 4))
        log(12)
