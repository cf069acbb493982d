"""The machine, with each rank's planned and observed cores."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from expt import cpulist
from expt.analysis.summary.results import Machines
from expt.analysis.summary.trial import TrialResult, trial_names
from expt.hardware.topology import NO_NODE, Core, Topology, grouped
from expt.report.blocks import Picture
from expt.report.pictures import canvas
from expt.report.ranking import masks
from expt.store.records import RankRecord

_MOST_MAPS, _MOST_HOSTS, _CORES_A_ROW = 8, 2, 32
_INCHES_A_CELL = 0.3
_COLOURS = ("#9ecae9", "#ffbf79", "#88d27a", "#d6a5c9", "#f2cf5b", "#83bcb6", "#ff9d98", "#d8b5a5")
_SHARED, _UNUSED = "#b9bfe8", "#f1f3f6"
_KEY = (
    "Colour and r0, r1, … are the plan (* is shared); a dot is a CPU that was observed, "
    "a red cross one outside the plan."
)


def maps(results: Sequence[TrialResult], machines: Machines) -> list[Picture]:
    """Draw a map of the machine for each distinct layout of trials that ran, fastest first."""

    def layout(result: TrialResult) -> tuple[str, ...]:
        ranks = result.example.ranks if result.example else ()
        return masks(ranks, observed=False), masks(ranks, observed=True)

    pictures = []
    for number, same in enumerate(grouped(results, layout)[:_MOST_MAPS], 1):
        launch = same[0].example
        assert launch
        drawing = _Drawing()
        for ranks in grouped(launch.ranks, lambda rank: rank.host)[:_MOST_HOSTS]:
            if machine := machines.get((launch.job, ranks[0].host)):
                drawing.host(machine.host, machine.topology, ranks)
        if not drawing.top:
            continue  # none of its machines is on record
        caption = f"{trial_names(same, most=1)}. {_KEY}"
        trials = tuple(result.trial.index for result in same)
        pictures.append(canvas.finished(drawing.fitted(), f"machine-{number}", caption, trials))
    return pictures


class _Drawing:
    """A map that is drawn host by host. A cell is one unit wide, and y grows downwards."""

    def __init__(self) -> None:
        self.plot: Any = canvas.axes(1, 1)
        self.top, self.right = 0.0, 12.0

    def host(self, name: str, topology: Topology, ranks: list[RankRecord]) -> None:
        planned, observed, strayed = defaultdict[int, list[int]](list), set[int](), set[int]()
        for rank in ranks:
            mask = set(cpulist.parse(rank.cpus))
            seen = set(cpulist.parse(rank.observation.cpus)) if rank.observation else set()
            observed, strayed = observed | seen, strayed | (seen - mask)
            for cpu in mask:
                planned[cpu].append(rank.rank)
        marks = dict.fromkeys(observed, (".", "black")) | dict.fromkeys(strayed, ("x", canvas.BAD))
        owners = {gpu.id: [rank.rank] for rank in ranks for gpu in rank.gpus}
        nodes = grouped(topology.cores, lambda core: (core.socket, core.node))
        for position, node in enumerate(nodes):
            where = "no NUMA node" if node[0].node == NO_NODE else f"NUMA node {node[0].node}"
            title = f"{canvas.label(name)} · socket {node[0].socket} · {where}"
            self.plot.text(0, self.top + 0.6, title, fontsize=9)
            self.top += 0.9
            placed = {core.node for core in topology.cores}
            gpus = [
                gpu
                for gpu in topology.gpus
                # A GPU that is near none of the cores is drawn beside the first node.
                if gpu.node == node[0].node or (gpu.node not in placed and position == 0)
            ]
            end, top = self._node(node, planned, marks), self.top
            for n, gpu in enumerate(gpus):
                self._cell(
                    end + 2.2 * n, top, 2, f"GPU {canvas.label(gpu.id)[:6]}", owners.get(gpu.id, [])
                )
            self.right = max(self.right, end + 2.2 * len(gpus))
            self.top += 1.3 * max(len(core.cpus) for core in node) + 0.4

    def _node(
        self, node: list[Core], planned: dict[int, list[int]], marks: dict[int, tuple[str, str]]
    ) -> float:
        """Draw a frame for each L3 domain, with a column a core. Returns where the last ends."""
        from matplotlib.patches import Rectangle

        x, height = 0.0, 1.3 * max(len(core.cpus) for core in node)
        for chiplet in grouped(node, lambda core: core.l3):
            for start in range(0, len(chiplet), _CORES_A_ROW):
                cores = chiplet[start : start + _CORES_A_ROW]
                if x and x + len(cores) > _CORES_A_ROW + 3:
                    x, self.top = 0.0, self.top + height + 0.4
                corner = x - 0.1, self.top - 0.1
                self.plot.add_artist(
                    Rectangle(corner, len(cores) + 0.2, height + 0.2, fill=False, lw=0.7)
                )
                spots = defaultdict(list)
                for n, core in enumerate(cores):
                    for k, cpu in enumerate(core.cpus):
                        left, top = x + n, self.top + 1.3 * k
                        self._cell(left, top, 1, str(cpu), planned.get(cpu, []))
                        if cpu in marks:
                            spots[marks[cpu]].append((left + 0.5, top + 1.08))
                for (marker, colour), points in spots.items():
                    self.plot.plot(*zip(*points, strict=True), marker, color=colour, markersize=4)
                x += len(cores) + 0.5
                self.right = max(self.right, x)
        return x

    def _cell(self, x: float, y: float, width: float, name: str, ranks: list[int]) -> None:
        from matplotlib.patches import Rectangle

        if not ranks:
            colour, owner = _UNUSED, ""
        elif len(ranks) == 1:
            colour, owner = _COLOURS[ranks[0] % len(_COLOURS)], f"r{ranks[0]}"
        else:
            colour, owner = _SHARED, "*"
        self.plot.add_artist(Rectangle((x, y), width, 1.3, facecolor=colour, edgecolor="white"))
        style = {"ha": "center", "va": "top", "fontsize": 7.5, "in_layout": False}
        self.plot.text(x + width / 2, y + 0.1, f"{name}\n{owner}", **style)

    def fitted(self) -> Any:
        """Return the plot, sized to what has been drawn."""
        self.plot.set(xlim=(-0.3, self.right), ylim=(self.top, 0), position=(0, 0, 1, 1))
        self.plot.axis("off")
        scale = _INCHES_A_CELL * (1.3 if self.right < 16 else 1)
        self.plot.figure.set_size_inches(scale * self.right, scale * self.top)
        return self.plot
