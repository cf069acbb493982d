"""Reading a topology from `lstopo machine.xml`."""

import io
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.sax import SAXParseException
from xml.sax.handler import ContentHandler
from xml.sax.xmlreader import AttributesImpl, InputSource

from defusedxml import DefusedXmlException
from defusedxml.expatreader import create_parser

from expt import cpulist, limits, textfile
from expt.errors import BadInput
from expt.hardware.topology import NO_NODE, Core, Gpu, NumaNode, Topology, ordered

_RUNTIME_VENDORS = {"nvml": "nvidia", "cuda": "nvidia", "rsmi": "amd"}
_PCI_VENDORS = {"10de": "nvidia", "1002": "amd"}
_PCI_GPU = re.compile(r"(?:03..|1200) \[(\w{4}):(\w{4})\]")
"""The `pci_type` of a display controller or an accelerator, with its vendor and device."""
_CONSOLE_CHIPS = {("1002", "515e"), ("1002", "4752")}
"""ATI's ES1000 and Rage XL, which drive the consoles of older servers and cannot compute."""
_MEANS_BANDWIDTH = 8  # a bit of a distance matrix's `kind`
_ADVICE = "Export it again with `lstopo machine.xml`."


@dataclass(eq=False)
class _Object:
    kind: str
    attributes: dict[str, str]
    parent: "_Object | None"
    cpus: tuple[int, ...]
    index: int | None
    info: dict[str, str] = field(default_factory=dict)

    def within(self, kind: str) -> "_Object | None":
        """The nearest ancestor of this kind."""
        found = self.parent
        while found and found.kind != kind:
            found = found.parent
        return found


class _Reader(ContentHandler):
    """Collects the objects and the NUMA distances. Raises ValueError at a bad element."""

    def __init__(self) -> None:
        super().__init__()
        self.objects: list[_Object] = []
        self.open: list[_Object] = []
        self.path: list[str] = []
        self.distances = {"indexes": "", "u64values": ""}
        self.in_distances = False

    def startElement(self, name: str, attrs: AttributesImpl) -> None:
        self.path.append(name.lower())
        if len(self.path) > limits.NESTING:
            raise ValueError(f"elements are nested deeper than the limit of {limits.NESTING}")
        values = {key.lower(): value.strip() for key, value in attrs.items()}
        if self.path[-1] == "object":
            self.open.append(self._object(values))
            self.objects.append(self.open[-1])
        elif self.path[-1] == "info" and self.open:
            self.open[-1].info[values.get("name", "").lower()] = values.get("value", "")
        elif self.path[-1] == "distances2":
            is_numa = values.get("type", "").lower() == "numanode"
            is_latency = not int(values.get("kind") or 0) & _MEANS_BANDWIDTH
            self.in_distances = is_numa and is_latency and not self.distances["indexes"].strip()

    def endElement(self, name: str) -> None:
        if self.path[-1] in self.distances:
            self.distances[self.path[-1]] += " "
        if self.path[-1] == "distances2":
            self.in_distances = False
        if self.path.pop() == "object":
            self.open.pop()

    def characters(self, content: str) -> None:
        if self.in_distances and self.path[-1] in self.distances:
            self.distances[self.path[-1]] += content

    def _object(self, values: dict[str, str]) -> _Object:
        kind = values.get("type", "").lower()
        # hwloc 1 has other names for these two.
        if kind == "cache":
            kind = f"l{values.get('depth')}cache"
        kind = "package" if kind == "socket" else kind
        index = int(values["os_index"]) if "os_index" in values else None
        if kind in ("pu", "numanode") and (index is None or not 0 <= index <= limits.CPU_NUMBER):
            raise ValueError(f"this {values['type']} has no valid os_index")
        cpus = cpulist.from_mask(values.get("cpuset", ""))
        return _Object(kind, values, self.open[-1] if self.open else None, cpus, index)


def read(path: Path) -> Topology:
    """The machine in an hwloc XML file. Raises BadInput."""
    reader, parser, source = _Reader(), create_parser(forbid_external=False), InputSource()
    parser.setContentHandler(reader)
    text = re.sub(r"<\?xml[^>]*>", "", textfile.read(path), count=1, flags=re.I)
    source.setCharacterStream(io.StringIO(text))
    try:
        parser.parse(source)
    except SAXParseException as error:
        where, cause = error.getLineNumber(), error.getMessage()
        raise BadInput(f"{path}, line {where}: not valid XML ({cause}). {_ADVICE}") from None
    except (ValueError, DefusedXmlException) as error:
        raise BadInput(f"{path}, line {parser.getLineNumber()}: {error}. {_ADVICE}") from None
    try:
        return _topology(reader)
    except ValueError as error:
        raise BadInput(f"{path}: {error}. {_ADVICE}") from None


def _topology(reader: _Reader) -> Topology:
    units = [item for item in reader.objects if item.kind == "pu"]
    if not units:
        raise ValueError("it lists no CPUs")
    if len({unit.index for unit in units}) < len(units):
        raise ValueError("it lists a CPU twice")
    numa = [item for item in reader.objects if item.kind == "numanode"]
    # Where memories overlap (HBM beside DRAM), a CPU belongs to the first that hwloc lists.
    host_memory = [item for item in numa if not _is_gpu_memory(item)]
    node_of = {cpu: item.index or 0 for item in reversed(host_memory) for cpu in item.cpus}
    threads: dict[_Object, list[int]] = {}
    for unit in units:
        threads.setdefault(unit.within("core") or unit, []).append(unit.index or 0)
    cores = []
    for core, cpus in threads.items():
        package = core.within("package")
        cache = core.within("l3cache") or package
        socket = (package.index or 0) if package else 0
        node = node_of.get(cpus[0], NO_NODE) if numa else 0
        cores.append(
            Core(tuple(sorted(cpus)), socket, node, min(cache.cpus or cpus) if cache else 0)
        )
    nodes = _nodes(numa, reader.distances) or (NumaNode(0, None, {}),)
    topology = Topology(ordered(cores), nodes, _gpus(reader.objects, node_of))
    allowed = cpulist.from_mask(reader.objects[0].attributes.get("allowed_cpuset", ""))
    return topology.only(allowed) if allowed else topology


def _nodes(numa: list[_Object], matrix: dict[str, str]) -> tuple[NumaNode, ...]:
    ids, values = ([int(word) for word in matrix[name].split()] for name in matrix)
    rows = {n: dict(zip(ids, values[i * len(ids) :], strict=False)) for i, n in enumerate(ids)}
    sizes = {item.index or 0: item.attributes.get("local_memory") for item in numa}
    gpu_memory = {item.index for item in numa if _is_gpu_memory(item)}
    absent = 0 if any(sizes.values()) else None
    return tuple(
        NumaNode(n, int(size) if size else absent, rows.get(n, {}), n in gpu_memory)
        for n, size in sorted(sizes.items())
    )


def _is_gpu_memory(node: _Object) -> bool:
    return node.attributes.get("subtype", "").lower() == "gpumemory"


def _gpus(objects: list[_Object], node_of: dict[int, int]) -> tuple[Gpu, ...]:
    """The GPUs, from the best source that the exporting hwloc was built with."""
    found = _runtime_gpus(objects) or _pci_gpus(objects)
    placed = (replace(gpu, node=_node_near(item, node_of)) for item, gpu in found.items())
    return tuple(sorted(placed, key=lambda gpu: int(gpu.id)))


def _runtime_gpus(objects: list[_Object]) -> dict[_Object, Gpu]:
    """The GPUs that NVML, CUDA or ROCm SMI numbered, by PCI device.

    NVML's number wins over CUDA's, as it follows the bus.
    """
    found: dict[_Object, Gpu] = {}
    for item in objects:
        name = re.fullmatch(r"(nvml|cuda|rsmi)(\d+)", item.attributes.get("name", "").lower())
        device = item.within("pcidev") or item
        if item.kind != "osdev" or not name or (name[1] == "cuda" and device in found):
            continue
        vendor, model = _RUNTIME_VENDORS[name[1]], item.info.get("gpumodel", "")
        found[device] = Gpu(name[2], vendor, name=model, uuids=_uuids(item))
    return found


def _uuids(device: _Object) -> tuple[str, ...]:
    if uuid := device.info.get("nvidiauuid"):
        return (uuid,)
    if uuid := device.info.get("amduuid"):
        return (f"GPU-{uuid.zfill(16)}",)
    return ()


def _pci_gpus(objects: list[_Object]) -> dict[_Object, Gpu]:
    """NVIDIA's PCI devices, else AMD's. Where OpenCL lists any of them, only those count."""
    vendors = {item: vendor for item in objects if (vendor := _gpu_vendor(item))}
    vendor = "nvidia" if "nvidia" in vendors.values() else "amd"
    devices = [item for item in vendors if vendors[item] == vendor]
    devices.sort(key=lambda item: item.attributes.get("pci_busid", "").lower())
    models = {item: item.info.get("pcidevice", "") for item in devices}
    opencl: dict[_Object, tuple[int, int]] = {}
    for item in objects:
        name = re.fullmatch(r"opencl(\d+)d(\d+)", item.attributes.get("name", "").lower())
        if name and (device := item.within("pcidev")) and device in models:
            opencl.setdefault(device, (int(name[1]), int(name[2])))
            models[device] = item.info.get("gpumodel", models[device])
    if opencl:
        devices = [item for item in devices if item in opencl]
        if vendor == "amd":  # ROCm numbers its GPUs as its OpenCL does, not always by bus
            devices.sort(key=opencl.__getitem__)
    return {item: Gpu(str(n), vendor, name=models[item]) for n, item in enumerate(devices)}


def _gpu_vendor(item: _Object) -> str | None:
    """The vendor of a PCI device that is a GPU to compute on, else None."""
    ids = _PCI_GPU.match(item.attributes.get("pci_type", "").lower())
    if item.kind != "pcidev" or not ids or ids.groups() in _CONSOLE_CHIPS:
        return None
    return _PCI_VENDORS.get(ids[1])


def _node_near(device: _Object, node_of: dict[int, int]) -> int:
    """The NUMA node of the CPUs that a device is attached to, if they are all on one."""
    near = device
    while near.parent and not near.cpus:
        near = near.parent
    nodes = {node_of.get(cpu, NO_NODE) for cpu in near.cpus}
    return nodes.pop() if len(nodes) == 1 else NO_NODE
