import contextlib
import subprocess
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import BadInput
from expt.hardware import machine
from expt.hardware.topology import NO_NODE, grouped
from tests.support import machine_of, need_programs, shared, write_sysfs

XML = Path(__file__).with_name("two_sockets.xml")
REAL = [
    "eas-tioga.xml",
    "coral-lassen.xml",
    "cts1-quartz-smt1.xml",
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
    [("eas-tioga", "amd", [3, 3, 1, 1, 0, 0, 2, 2]), ("coral-lassen", "nvidia", [0, 0, 8, 8])],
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
        lambda text: text.encode("utf-16"),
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
