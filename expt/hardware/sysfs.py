"""Reading a topology from /sys, or from a copy of it."""

import re
from pathlib import Path

from expt import cpulist
from expt.hardware.topology import NO_NODE, Core, NumaNode, Topology, ordered


def text_of(path: Path) -> str:
    """A kernel file's content, or nothing where this kernel does not publish it."""
    try:
        return path.read_text(errors="replace").strip("\0 \t\r\n")
    except OSError:
        return ""


def read(root: Path = Path("/")) -> Topology:
    """All online CPUs. Raises ValueError if the files are not what the kernel writes."""
    system = root / "sys/devices/system"
    folders = _numbered(system / "cpu", "cpu")
    online = set(_list(system / "cpu/online") or folders) & set(folders)
    node_folders = _numbered(system / "node", "node")
    node_of = {cpu: n for n, folder in node_folders.items() for cpu in _list(folder / "cpulist")}
    cores: list[Core] = []
    seen: set[int] = set()
    for cpu in sorted(online):
        if cpu in seen:
            continue
        place = folders[cpu] / "topology"
        siblings = online.intersection(_list(place / "thread_siblings_list")) - seen | {cpu}
        seen |= siblings
        package = online.intersection(_list(place / "core_siblings_list")) or online
        cores.append(
            Core(
                cpus=tuple(sorted(siblings)),
                socket=max(int(text_of(place / "physical_package_id") or 0), 0),
                node=node_of.get(cpu, NO_NODE) if node_folders else 0,
                l3=min(online.intersection(_sharing_l3(folders[cpu])) or package),
            )
        )
    nodes = tuple(_node(n, folder, list(node_folders)) for n, folder in node_folders.items())
    return Topology(ordered(cores), nodes or (NumaNode(0, None, {}),))


def _list(path: Path) -> tuple[int, ...]:
    try:
        return cpulist.parse(text_of(path))
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _numbered(folder: Path, prefix: str) -> dict[int, Path]:
    found = ((path.name.removeprefix(prefix), path) for path in folder.glob(f"{prefix}[0-9]*"))
    return dict(sorted((int(number), path) for number, path in found if number.isdigit()))


def _sharing_l3(cpu: Path) -> tuple[int, ...]:
    for cache in cpu.glob("cache/index*"):
        if text_of(cache / "level") == "3":
            return _list(cache / "shared_cpu_list")
    return ()


def _node(number: int, folder: Path, numbers: list[int]) -> NumaNode:
    total = re.search(r"MemTotal:\s*(\d+) kB", text_of(folder / "meminfo"))
    row = [int(value) for value in text_of(folder / "distance").split()]
    distances = dict(zip(numbers, row, strict=True)) if len(row) == len(numbers) else {}
    return NumaNode(number, int(total[1]) * 1024 if total else None, distances)
