"""This machine, or one described by a file."""

import os
import platform
import re
import socket
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path

from expt import cpulist
from expt.errors import BadInput
from expt.hardware import gpus, load, sysfs, system_settings
from expt.hardware.topology import NO_NODE, Topology
from expt.version import VERSION

_LIBRARIES = {
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tensorflow-rocm", "tf-nightly"),
    "torch": ("torch",),
    "jax": ("jax",),
    "keras": ("keras",),
    "numpy": ("numpy",),
    "onnxruntime": ("onnxruntime-gpu", "onnxruntime"),
    "litert": ("ai-edge-litert",),
    "mpi4py": ("mpi4py",),
}
LIBRARY_NAMES = ("python", *_LIBRARIES)
"""The entries of `Machine.environment` that describe expt's own Python."""

# CPU features that compute in a 16-bit type. F16C only converts.
_NATIVE = {
    "bfloat16": {"avx512_bf16", "amx_bf16", "bf16"},
    "float16": {"avx512_fp16", "amx_fp16", "asimdhp"},
}


@dataclass(frozen=True)
class Machine:
    host: str
    topology: Topology
    environment: dict[str, str]
    """The CPU model, the kernel, the libraries' versions and the `system_settings`."""
    native_dtypes: tuple[str, ...] = ()


def host_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname()


def this_topology() -> Topology:
    """The part of this machine that this process is allowed to use."""
    topology = sysfs.read().only(os.sched_getaffinity(0))
    mems = re.search(r"Mems_allowed_list:\s*(\S+)", sysfs.text_of(Path("/proc/self/status")))
    allowed = cpulist.parse(mems[1]) if mems else topology.memory_nodes
    nodes = tuple(n if n.id in allowed else replace(n, memory_bytes=0) for n in topology.nodes)
    visible, quota = gpus.visible(gpus.detect(), os.environ), load.quota()
    cpu_quota = quota.cores if quota and quota.cores < len(topology.cpus) else None
    return replace(topology, nodes=nodes, gpus=visible, cpu_quota=cpu_quota)


def this_machine() -> Machine:
    cpuinfo = sysfs.text_of(Path("/proc/cpuinfo"))
    model = re.search(r"^(?:model name|cpu)\s*:\s*(.+)", cpuinfo, re.MULTILINE)
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", cpuinfo, re.MULTILINE)
    features = set(flags[1].split()) if flags else set()
    topology = this_topology()
    environment = {
        "cpu": model[1] if model else platform.machine(),
        "kernel": platform.release(),
        **system_settings.read(topology.cpus),
        "python": platform.python_version(),
        "expt": VERSION,
        **{name: found for name, known in _LIBRARIES.items() if (found := _version(known))},
    }
    native = tuple(dtype for dtype, needed in _NATIVE.items() if needed & features)
    return Machine(host_name(), topology, environment, native)


def _version(distributions: tuple[str, ...]) -> str | None:
    for name in distributions:
        try:
            return metadata.version(name)
        except metadata.PackageNotFoundError:
            continue
    return None


def described(path: Path) -> Topology:
    """The topology in an hwloc XML file, or in a folder that holds a copy of `sys/`."""
    from expt.hardware import hwloc

    if not path.is_dir():
        return hwloc.read(path)
    root = path.parent if path.name == "sys" and not (path / "sys").is_dir() else path
    try:
        topology = replace(sysfs.read(root), gpus=gpus.amd(root))
    except ValueError as error:
        raise BadInput(
            f"{path}: is not a faithful copy of /sys ({error}). Copy it again."
        ) from None
    if not topology.cores:
        raise BadInput(
            f"{path}: holds no sys/devices/system/cpu. "
            "Give the folder above sys/, or an XML file from `lstopo machine.xml`."
        )
    if all(core.node == NO_NODE for core in topology.cores):
        raise BadInput(
            f"{path}: no NUMA node in sys/devices/system/node has a cpulist or a cpumap with CPUs. "
            "Copy it again, or give an XML file from `lstopo machine.xml`."
        )
    return topology
