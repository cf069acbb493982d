"""Runs a GPU's steps on the CPU, with a stand-in for the wait, and prints what each one did."""

import json
from types import SimpleNamespace

from tensorflow.python.framework import op_callbacks

from expt import Context
from expt.config.schema import Config
from expt.execution.rank import main as rank
from expt.workloads.matmul import Matmul
from expt.workloads.stream import Stream

WORK = ("BatchMatMulV2", "BatchMatMulV3", "AssignAddVariableOp", "AssignSubVariableOp")


def inspect(workload):
    order = []

    def note(kind, *_, **__):
        if kind in WORK:
            order.append("call")

    framework = SimpleNamespace(synchronize=lambda: order.append("wait"), waiting=lambda run: run)
    step = rank._build_step(Config(workload), Context(gpus=1), framework)
    op_callbacks.add_op_callback(note)
    result = step.run()
    op_callbacks.remove_op_callback(note)
    step.check(result)
    return {"order": order, "items": step.items, "traffic": step.traffic}


workloads = {
    "matmul": Matmul(batch=2).sized_for_gpu(),
    "stream": Stream(mib=1).sized_for_gpu(),
    "stored matmul": Matmul(batch=2),
}
print(json.dumps({name: inspect(workload) for name, workload in workloads.items()}))
