"""Whether `expt scale` recovers planted laws and their causes, on a Slurm cluster of eight nodes.

Every node is this machine, and the steps and their all-reduce sleep. Starting it needs root.
"""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.harness import HERE, Row, expt, with_frameworks
from tests.schedulers.slurm.daemons import Cluster, running

_PROGRAM = HERE.parent / "tests/programs/frameworks/scaling_law.py"
_SECONDS, _EACH = 1.2, 0.03
_LAWS = {
    "perfect scaling": (("--each=0",), lambda n: n),
    "a serial tenth": (("--each=0", "--serial=0.1"), lambda n: 1 / (0.1 + 0.9 / n)),
    "a cost that grows with the ranks": (
        (f"--each={_EACH}",),
        lambda n: 1 / (1 / n + (n - 1) * _EACH / _SECONDS),
    ),
}


class _EightNodes(Cluster):
    partitions = ("work Nodes=n[1-8] Default=YES MaxTime=INFINITE",)

    def nodes(self) -> dict[str, str]:
        declared = super().nodes()["n1"]
        return {f"n{number}": declared for number in range(1, 9)}


def run(folder: Path) -> Iterator[Row]:
    keys = ("workload=script", "launcher=slurm", "placement.gpus_per_rank=0", "measure.repeats=1")
    keys += ("placement.nodes=1,8",)
    launcher = (sys.executable, "-m", "torch.distributed.run", "--nnodes=8", str(_PROGRAM))
    with with_frameworks(), running(_EightNodes) as cluster:
        for name, (options, law) in _LAWS.items():
            with mock.patch.dict(os.environ, cluster.env, XDG_CACHE_HOME=str(folder)):
                command = (*launcher, f"--seconds={_SECONDS}", *options)
                found = expt(folder, "scale", *keys, "--json", "--", *command).report["scaling"]
            eight = found["sizes"][1]
            causes = ", ".join(f"{x} {share:.0%}" for x, share in eight["causes"].items())
            yield Row(
                f"speed-up on 8 nodes, {name}",
                f"{eight['speedup']:.2f}",
                f"{law(8):.2f}",
                f"{eight['speedup'] / law(8) - 1:+.1%}; lost to {causes or 'nothing'}",
            )
