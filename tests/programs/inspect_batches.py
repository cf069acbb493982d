"""Prints what the steps of `workload=model` send to the models of make_models.py, as JSON."""

import dataclasses
import json

import numpy as np

from expt import Context
from expt.workloads.model import Model

load = Model.load
sent = []


def recording_load(workload, context):
    loaded = load(workload, context)
    for batch in loaded.batches.all[:20]:
        loaded.call(batch)  # fails on an id that is out of range
    return dataclasses.replace(loaded, call=sent.append)


def inspect(steps, **keys):
    sent.clear()
    step = Model(**keys).build(Context())
    for _ in range(steps):
        step.run()
    values = {name: np.stack([batch[name] for batch in sent]).tolist() for name in sent[0]}
    return {"sent": values, "notes": list(map(str, step.summarize({}, steps).notes))}


Model.load = recording_load
found = {
    "keras": inspect(50, path="ids.keras"),
    "saved": inspect(50, path="ids"),
    "raw": inspect(50, path="raw"),
    "samples": inspect(4, path="saved", inputs="counting.npz", batch=4),
    "many samples": inspect(8193, path="saved", inputs="many.npz", batch=1),
}
print(json.dumps(found))
