import contextlib
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt import cpulist
from expt.errors import BadInput
from expt.hardware import machine
from expt.hardware.topology import NO_NODE, grouped
from tests.support import machine_of, need_programs, shared, write_sysfs

XML = Path(__file__).with_name("two_sockets.xml")
REAL = [
    "eas-tioga.xml",
    "coral-lassen.xml",
    "cts1-quartz-smt1.xml",
    "epyc-corona.xml",
    "g4dnmetal.xml",
    "32intel64-2p8co2t+8ve.tar.bz2",
    "128arm-2pa2n8cluster4co.tar.bz2",
    "48amd64-4pa2n6c-sparse.tar.bz2",
    "20em64t-hybrid-1p6c2t+2ca4co1t.tar.bz2",
    "offline-cpu0-node0.tar.bz2",
]


def hwloc_groups(path, kind):
    def ask(*words):
        argv = ["hwloc-calc", "-i", str(path), *words]
        return subprocess.run(argv, capture_output=True, text=True, check=True).stdout.strip()

    places = (f"{kind}:{n}" for n in range(int(ask("-N", kind, "all"))))
    return {frozenset(map(int, ask(place, "--po", "-I", "pu").split(","))) for place in places}


@pytest.mark.parametrize("name", REAL)
@pytest.mark.sites
def test_real_machines_agree_with_hwloc(name, tmp_path):
    path = shared(f"topologies/{name}")
    need_programs("hwloc-calc")
    if name.endswith(".bz2"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path, filter="tar")
        (path,) = tmp_path.iterdir()
    cores = machine.described(path).cores
    for kind, level in {"core": "cpus", "l3": "l3", "numa": "node", "package": "socket"}.items():
        placed = [core for core in cores if getattr(core, level) != NO_NODE]
        groups = grouped(placed, lambda core, level=level: getattr(core, level))
        ours = {frozenset(cpu for core in group for cpu in core.cpus) for group in groups}
        assert ours == hwloc_groups(path, kind), kind


@pytest.mark.parametrize(
    ("name", "vendor", "nodes"),
    [
        ("eas-tioga", "amd", [3, 3, 1, 1, 0, 0, 2, 2]),
        ("coral-lassen", "nvidia", [0, 0, 8, 8]),
        ("nvidiaDGX2", "nvidia", [0] * 8 + [1] * 8),
        ("g4dnmetal", "nvidia", [0] * 4 + [1] * 4),
        ("epyc-corona", "amd", [1, 2, 5, 7]),
        ("cts1-quartz-smt1", None, []),
    ],
)
def test_real_gpus_are_counted_once_and_placed(name, vendor, nodes):
    gpus = machine.described(shared(f"topologies/{name}.xml")).gpus
    assert [(gpu.vendor, gpu.node) for gpu in gpus] == [(vendor, node) for node in nodes]


def test_an_export_gives_cores_nodes_distances_and_gpus_in_bus_order():
    topology = machine.described(XML)
    assert [(c.cpus, c.node) for c in topology.cores] == [
        ((0, 4), 0),
        ((1, 5), 0),
        ((2, 6), 8),
        ((3, 7), 8),
    ]
    assert topology.distance(0, 8) == 32
    assert [(gpu.id, gpu.node) for gpu in topology.gpus] == [("0", 8), ("1", 0)]


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").replace("  ", "\t").encode(),
        lambda text: text.upper().encode(),
    ],
)
def test_other_editors_exports_read_the_same(saved, tmp_path):
    (tmp_path / "nœud 1.XML").write_bytes(saved(XML.read_text()))
    assert machine.described(tmp_path / "nœud 1.XML") == machine.described(XML)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (XML.read_text()[:700], "line 1[0-9]: not valid XML"),
        (XML.read_text().replace("0x00000022", "0xzz"), "line 12: .* not a hexadecimal"),
        ("<a>" * 5000, "line 1: .* limit of 64"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', "line 1: EntitiesForbidden"),
        ("<topology/>", "no CPUs"),
    ],
)
def test_a_broken_export_is_refused_with_its_line(text, said, tmp_path):
    (tmp_path / "m.xml").write_text(text)
    with pytest.raises(BadInput, match=f"m.xml.*{said}"):
        machine.described(tmp_path / "m.xml")


@given(st.integers(0, 2000), st.integers(0, 30), st.text('<>/"=0x9 ,-', max_size=4))
def test_a_damaged_export_never_crashes(tmp_path_factory, start, length, patch):
    path, text = tmp_path_factory.mktemp("xml") / "m.xml", XML.read_text()
    path.write_text(text[:start] + patch + text[start + length :])
    with contextlib.suppress(BadInput):
        assert machine.described(path).cores


def test_a_sysfs_dump_reads_back(tmp_path):
    topology = machine_of(sockets=2, nodes=2, chiplets=2, cores=3, threads=2)
    assert machine.described(write_sysfs(tmp_path, topology)) == topology


def exported(tmp_path, text):
    (tmp_path / "m.xml").write_text(text)
    return machine.described(tmp_path / "m.xml")


@pytest.mark.parametrize("before", ["<distances2 ", "</topology>"])
@pytest.mark.parametrize(
    "matrix",
    [
        '<distances2hetero name="NVLinkBandwidth"><indexes>OSDev:8 PCIDev:4</indexes>'
        "<u64values>0 25000 25000 0</u64values></distances2hetero>",
        '<distances2 type="OSDev"><indexes>7 9</indexes>'
        "<u64values>0 5 5 0</u64values></distances2>",
        '<distances2 type="NUMANode" kind="9"><indexes>0 8</indexes>'
        "<u64values>900 50 50 900</u64values></distances2>",
    ],
)
def test_other_matrices_are_not_taken_for_numa_distances(matrix, before, tmp_path):
    text = XML.read_text().replace(before, matrix + before)
    assert exported(tmp_path, text) == machine.described(XML)


def with_pci_devices(first, second):
    """The export with these two in place of its GPUs, at buses 81 (node 0) and 01 (node 8)."""
    devices = iter([first, second])

    def device(match):
        pci_type, name = next(devices)
        inside = f'<object type="OSDev" name="{name}"/>' if name else ""
        return f'{match[1]} pci_type="{pci_type} [0000:0000] 00">{inside}</object>'

    pattern = r'(<object type="PCIDev" pci_busid="[^"]*")>.*?</object>'
    return re.sub(pattern, device, XML.read_text(), flags=re.DOTALL)


RADEON, TESLA = "0300 [1002:66a1]", "0302 [10de:1eb8]"


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ((RADEON, "opencl0d0"), (RADEON, "opencl0d1"), [("amd", 0), ("amd", 8)]),
        ((TESLA, "opencl0d0"), (TESLA, "opencl0d1"), [("nvidia", 8), ("nvidia", 0)]),
        ((TESLA, None), (TESLA, "card0"), [("nvidia", 8), ("nvidia", 0)]),
        ((RADEON, "opencl0d0"), (RADEON, None), [("amd", 0)]),
        ((TESLA, "nvml0"), (TESLA, None), [("nvidia", 0)]),
        ((TESLA, None), (RADEON, None), [("nvidia", 0)]),
        (("1200 [1002:74a1]", None), ("0300 [1a03:2000]", None), [("amd", 0)]),
        (("0300 [1002:515e]", None), ("0680 [10de:1ac2]", None), []),
    ],
)
def test_gpus_that_are_only_pci_or_opencl_devices_are_found(first, second, expected, tmp_path):
    gpus = exported(tmp_path, with_pci_devices(first, second)).gpus
    assert [(gpu.vendor, gpu.node) for gpu in gpus] == expected
    assert [gpu.id for gpu in gpus] == [str(n) for n in range(len(expected))]


def test_a_gpus_memory_in_an_export_is_neither_a_cores_node_nor_usable(tmp_path):
    first = '<object type="NUMANode" os_index="0"'
    gpu_memory = (
        '<object type="NUMANode" subtype="GPUMemory" os_index="255" '
        'cpuset="0x33" local_memory="9"/>'
    )
    topology = exported(tmp_path, XML.read_text().replace(first, gpu_memory + first))
    assert topology.cores == machine.described(XML).cores
    assert [node.id for node in topology.nodes] == [0, 8, 255]
    assert topology.memory_nodes == (0, 8)


@pytest.mark.parametrize(
    ("numa_status", "usable"),
    [("Node: 2\nStatus: online", (0, 1)), ("Node: -1", (0, 1, 2)), (None, (0, 1))],
)
def test_a_node_without_cpus_is_usable_only_if_it_is_no_gpus(numa_status, usable, tmp_path):
    write_sysfs(tmp_path, machine_of(sockets=2))
    (node := tmp_path / "sys/devices/system/node/node2").mkdir()
    (node / "meminfo").write_text("Node 2 MemTotal: 1000000 kB\n")
    if numa_status:
        (gpu := tmp_path / "proc/driver/nvidia/gpus/0009:01:00.0").mkdir(parents=True)
        (gpu / "numa_status").write_text(numa_status)
    assert machine.described(tmp_path).memory_nodes == usable


MASK_NAMES = {
    "cpulist": "cpumap",
    "thread_siblings_list": "thread_siblings",
    "shared_cpu_list": "shared_cpu_map",
}


def test_a_dump_with_only_masks_reads_the_same(tmp_path):
    topology = machine_of(sockets=2, nodes=2, chiplets=2, cores=3, threads=2)
    for path in list(write_sysfs(tmp_path, topology).rglob("*list")):
        mask = sum(1 << cpu for cpu in cpulist.parse(path.read_text()))
        path.with_name(MASK_NAMES[path.name]).write_text(f"{mask >> 32:04x},{mask % 2**32:08x}\n")
        path.unlink()
    assert machine.described(tmp_path) == topology


@pytest.mark.parametrize("name", [name for name in REAL if name.endswith(".bz2")])
def test_a_real_dump_reads_the_same_without_its_lists(name, tmp_path):
    with tarfile.open(shared(f"topologies/{name}")) as archive:
        archive.extractall(tmp_path, filter="tar")
    (path,) = tmp_path.iterdir()
    whole = machine.described(path)
    for file in list(path.rglob("*list")):
        file.unlink()
    assert machine.described(path) == whole


def test_a_dump_whose_nodes_name_no_cpus_is_refused(tmp_path):
    for path in list(write_sysfs(tmp_path, machine_of(sockets=2)).rglob("cpulist")):
        path.unlink()
    with pytest.raises(BadInput, match="cpulist or a cpumap"):
        machine.described(tmp_path)
