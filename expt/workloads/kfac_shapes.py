"""K-FAC's shapes: derived from a ResNet's architecture, or read from a log."""

import re
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from expt import textfile
from expt.errors import BadInput, BadKey
from expt.keys import key
from expt.workloads.base import Summary, Table, Workload

Network = Literal["resnet18", "resnet34", "resnet50", "resnet101", "resnet152"]

_BLOCKS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
_SIZE = re.compile(r"torch\.size\s*\(\s*\[\s*(\d{1,12})\s*,\s*(\d{1,12})\s*\]\s*\)$", re.IGNORECASE)


@dataclass(frozen=True)
class Shape:
    """The m × n matrix from which one n × n factor is computed."""

    m: int
    n: int
    side: str = ""
    """`A` or `G`, where known."""


def derive(network: str, batch: int) -> list[Shape]:
    """The `A` shape of each layer, then the `G` shapes, for ResNet v1.5 on 224 × 224 images."""
    bottleneck = network not in ("resnet18", "resnet34")
    layers = [(112, 3 * 49, 64)]  # the output's side, inputs to a unit, output channels
    side, channels = 56, 64
    for stage, blocks in enumerate(_BLOCKS[network]):
        width = 64 << stage
        for block in range(blocks):
            after = side // 2 if stage > 0 and block == 0 else side
            outputs = 4 * width if bottleneck else width
            if bottleneck:
                layers += [(side, channels, width), (after, 9 * width, width)]
                layers += [(after, width, outputs)]
            else:
                layers += [(after, 9 * channels, width), (after, 9 * width, width)]
            if (after, outputs) != (side, channels):
                layers.append((after, channels, outputs))
            side, channels = after, outputs
    layers.append((1, channels + 1, 1000))
    inputs = [Shape(batch * side**2, n, "A") for side, n, _ in layers]
    return inputs + [Shape(batch * side**2, n, "G") for side, _, n in layers]


def read_log(path: Path) -> list[Shape]:
    """Return the shapes in a log, one for each line that ends in `torch.Size([m, n])`."""
    shapes = []
    lines = textfile.read(path).split("\n")
    for number, raw in enumerate(lines, 1):
        line = raw.strip()
        if "torch.size" not in line.lower():
            continue
        size = _SIZE.search(line)
        if not size or not int(size[1]) or not int(size[2]):
            raise BadInput(
                f"{path}, line {number}: does not end in torch.Size([m, n]) with two positive "
                f"sizes: {line[-60:]!r}. Mend or remove the line."
            )
        side = re.search(r"\b([AG])\s+Name\b", line, re.IGNORECASE)
        shapes.append(Shape(int(size[1]), int(size[2]), side[1].upper() if side else ""))
    if not shapes:
        raise BadInput(
            f"{path}, lines 1-{len(lines)}: none ends in torch.Size([m, n]). Give a log of shapes."
        )
    return shapes


@dataclass(frozen=True)
class Kfac(Workload):
    """The keys and the size statistics that both K-FAC workloads have."""

    network: Network = key("resnet50", "The architecture that gives the shapes.")
    log: str | None = key(None, "A log of shapes, in place of the network.")
    threshold: int = key(128, "Factors that send at most this many elements are small.", low=0)

    UNIT = "passes/s"

    def validate(self, precision: str) -> None:
        if self.log and self.network != Kfac.network:
            raise BadKey("workload.log", "replaces workload.network. Give one or the other.")

    def subject(self) -> str:
        return self.log or self.network

    def shapes(self, batch: int) -> list[Shape]:
        return read_log(Path(self.log).expanduser()) if self.log else derive(self.network, batch)

    def sizes(self) -> Summary:
        """Return statistics of what the factors would send: n(n+1)/2 elements for one of n × n."""
        sent = [shape.n * (shape.n + 1) // 2 for shape in self.shapes(1)]
        table: Table = [{"elements": n, "count": c} for n, c in sorted(Counter(sent).items())]
        metrics = {
            "factor_elements_min": min(sent),
            "factor_elements_max": max(sent),
            "factor_elements_mean": statistics.fmean(sent),
            "factor_elements_total": sum(sent),
            "small_factors": sum(size <= self.threshold for size in sent),
        }
        return Summary(metrics, {"factor_sizes": table})
