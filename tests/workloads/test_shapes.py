import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import BadInput
from expt.workloads import kfac_shapes
from expt.workloads.kfac_bcast import KfacBcast
from expt.workloads.kfac_gemm import KfacGemm
from tests.support import shared

LOG = "start\nA Name: Conv2d, shape: torch.Size([800, 27])\nloss 2.3\ntorch.Size([800, 27])\n"


def pairs(found):
    return [(shape.m, shape.n) for shape in found]


def test_resnet50_has_the_published_totals():
    every = list(KfacGemm().counts().elements())
    assert (len(every), len(set(every))) == (108, 20)
    assert sum(m * n for m, n in every) == 1_053_793_568
    assert round(sum(2 * m * n * n for m, n in every) / 1e12, 3) == 1.605
    sizes = KfacGemm().sizes().metrics
    assert [sizes[f"factor_elements_{x}"] for x in ("min", "max", "total")] == [
        2080,
        10_619_136,
        76_967_027,
    ]
    assert len(KfacBcast(factors="A", max_dim=None).owners(4)) == 34


@pytest.mark.parametrize(
    ("network", "weights"),
    [
        ("resnet18", 11.7),
        ("resnet34", 21.8),
        ("resnet50", 25.5),
        ("resnet101", 44.4),
        ("resnet152", 60.0),
    ],
)
def test_derived_layers_hold_each_networks_known_millions_of_weights(network, weights):
    found = kfac_shapes.derive(network, 1)
    layers = zip(found[: len(found) // 2], found[len(found) // 2 :], strict=True)
    assert round(sum(a.n * g.n for a, g in layers) / 1e6, 1) == weights


def test_derived_shapes_equal_the_real_logs():
    listed = shared("kfac/factorcompute-fp32-resnet50.oog").read_text().splitlines()[0]
    derived = kfac_shapes.derive("resnet50", 8)
    assert pairs(derived) == ast.literal_eval(listed)
    factors = kfac_shapes.read_log(shared("kfac/resnet50-matrixsize.data"))
    assert [(s.n, s.side) for s in factors] == [(s.n, s.side) for s in derived]


@pytest.mark.parametrize(
    "saved",
    [
        LOG.encode("utf-8-sig"),
        LOG.replace("\n", "\r\n").strip().encode(),
        LOG.upper().replace(" ", "\t").encode(),
    ],
)
def test_a_log_reads_the_same_however_it_was_saved_and_is_rescaled(saved, tmp_path):
    (tmp_path / "log").write_bytes(saved)
    assert KfacGemm(log=str(tmp_path / "log")).counts() == {(3200, 27): 2}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LOG + "torch.Size([12, ", "line 5"),
        ("torch.Size([0, 4])", "line 1"),
        ("hello\nworld", "lines 1-2"),
        ("torch.Size([4, 4])\ntorch.Size([9, 9])", "log of factors"),
    ],
)
def test_a_log_that_cannot_feed_the_products_is_refused(text, said, tmp_path):
    (tmp_path / "log").write_text(text)
    with pytest.raises(BadInput, match=said):
        KfacGemm(log=str(tmp_path / "log")).validate("float32")


@given(
    st.lists(st.tuples(st.integers(1, 10**9), st.integers(1, 10**5)), min_size=1),
    st.text("ab 1,[]\n"),
)
def test_order_and_duplicates_survive_any_other_text(tmp_path, sizes, noise):
    (tmp_path / "log").write_text("".join(f"{noise}torch.Size([{m}, {n}])\n" for m, n in sizes))
    assert pairs(kfac_shapes.read_log(tmp_path / "log")) == sizes


@pytest.mark.parametrize("ranks", [2, 4, 16])
def test_the_balanced_assignment_lightens_the_heaviest_rank(ranks):
    def heaviest(assignment):
        workload = KfacBcast(assignment=assignment, max_dim=None)
        dims, owners = workload.dims(), workload.owners(ranks)
        return max(sum(dims[i] ** 3 for i in owners if owners[i] == rank) for rank in range(ranks))

    assert heaviest("balanced") <= heaviest("round_robin")
    assert ranks > 4 or heaviest("balanced") < heaviest("round_robin")
