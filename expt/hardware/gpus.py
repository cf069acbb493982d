"""Finding the GPUs, and which of them this process was given."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from expt.hardware.sysfs import text_of
from expt.hardware.topology import NO_NODE, Gpu, Topology

AMPERE = 8
"""The first major compute capability with TF32 and bfloat16 arithmetic."""


def detect(root: Path = Path("/")) -> tuple[Gpu, ...]:
    """The machine's NVIDIA GPUs, or if it has none its AMD GPUs."""
    return _nvidia(root) or amd(root)


def _nvidia(root: Path) -> tuple[Gpu, ...]:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return ()
    found: list[Gpu] = []
    for index in range(pynvml.nvmlDeviceGetCount()):
        # A GPU that a cgroup hides is counted but cannot be opened. CUDA does not number it.
        with contextlib.suppress(pynvml.NVMLError):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            address = str(pynvml.nvmlDeviceGetPciInfo(handle).busId).lower()[-12:]
            node, name = _node_of(root, address), str(pynvml.nvmlDeviceGetName(handle))
            found.append(Gpu(str(len(found)), "nvidia", node, name, _nvidia_uuids(handle)))
    pynvml.nvmlShutdown()
    return tuple(found)


def _nvidia_uuids(handle: object) -> tuple[str, ...]:
    """The UUIDs of a GPU and of its MIG devices, as far as the driver gives them."""
    import pynvml

    uuids, mig_slots = [], 0
    with contextlib.suppress(pynvml.NVMLError):
        uuids.append(str(pynvml.nvmlDeviceGetUUID(handle)))
        mig_slots = pynvml.nvmlDeviceGetMaxMigDeviceCount(handle)
    for slot in range(mig_slots):
        with contextlib.suppress(pynvml.NVMLError):  # the slot is empty
            device = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot)
            uuids.append(str(pynvml.nvmlDeviceGetUUID(device)))
    return tuple(uuids)


def amd(root: Path) -> tuple[Gpu, ...]:
    """The kernel's compute nodes that have shader units, in the order that ROCm numbers them."""
    found: list[Gpu] = []
    folders = (root / "sys/class/kfd/kfd/topology/nodes").glob("[0-9]*")
    for folder in sorted(folders, key=lambda path: int(path.name)):
        lines = (line.split() for line in text_of(folder / "properties").splitlines())
        values = {line[0]: int(line[1]) for line in lines if len(line) == 2}
        if values.get("simd_count"):
            place, domain = values.get("location_id", 0), values.get("domain", 0)
            address = f"{domain:04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}"
            node = _node_of(root, address)
            uuids = (f"GPU-{values['unique_id']:016x}",) if values.get("unique_id") else ()
            found.append(Gpu(str(len(found)), "amd", node, text_of(folder / "name"), uuids))
    return tuple(found)


def _node_of(root: Path, address: str) -> int:
    return int(text_of(root / "sys/bus/pci/devices" / address / "numa_node") or NO_NODE)


def listed(detected: Sequence[Gpu], ids: Sequence[str]) -> tuple[Gpu, ...]:
    """The GPUs with these numbers or UUIDs. An id that was not detected is trusted."""
    vendor = detected[0].vendor if detected else "nvidia"
    return tuple(
        replace(_find(detected, name) or Gpu(name, vendor), id=name) for name in dict.fromkeys(ids)
    )


def _find(detected: Sequence[Gpu], name: str) -> Gpu | None:
    """The GPU that has this id, or that holds the MIG device with it."""
    if exact := next((gpu for gpu in detected if gpu.id == name), None):
        return exact
    # CUDA takes any unique prefix of a UUID. Older drivers spell MIG devices MIG-GPU-<uuid>/1/0.
    prefix = name.lower().partition("/")[0].replace("mig-gpu-", "gpu-")
    matches = [gpu for gpu in detected if any(x.lower().startswith(prefix) for x in gpu.uuids)]
    return matches[0] if len({gpu.uuids for gpu in matches}) == 1 else None


def visible(detected: Sequence[Gpu], environment: Mapping[str, str]) -> tuple[Gpu, ...]:
    """What the inherited variables leave of the detected GPUs."""
    cuda, hip, rocr = (
        _ids(environment.get(f"{name}_VISIBLE_DEVICES")) for name in ("CUDA", "HIP", "ROCR")
    )
    is_amd = detected[0].vendor == "amd" if detected else cuda is None and rocr is not None
    if not is_amd:
        return tuple(detected) if cuda is None else listed(detected, cuda)
    base = tuple(detected) if rocr is None else listed(detected, rocr)
    base = tuple(replace(gpu, vendor="amd") for gpu in base)
    # ROCm reads the second list as positions in the first. Slurm sets both to the same ids.
    second = cuda if hip is None else hip
    if second is None or second == rocr:
        return base
    return tuple(base[int(n)] for n in second if n.isdigit() and int(n) < len(base))


def _ids(value: str | None) -> list[str] | None:
    """The ids in a `*_VISIBLE_DEVICES` variable, up to the first that cannot be a device."""
    if value is None:
        return None
    ids: list[str] = []
    for name in (part.strip() for part in value.split(",")):
        if not name or name.startswith("-") or name.lower() in ("nodevfiles", "none"):
            break
        ids.append(name)
    return list(dict.fromkeys(ids))


def restricted(topology: Topology, ids: Sequence[str] | None) -> Topology:
    """The machine with only the listed GPUs, if any are listed."""
    return topology if ids is None else replace(topology, gpus=listed(topology.gpus, ids))
