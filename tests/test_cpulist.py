import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt import cpulist


@pytest.mark.parametrize(
    "text",
    [
        "0-2,4",
        "0 1 2 4",
        "{0, 1, 2, 4}",
        "[0 - 2, 4]",
        "4,0-2,1\r\n",
        "0–2;4",
        "0..2,4",
        "0x17",
        "0X17",
        "0-4:2,1",
    ],
)
def test_usual_spellings_read_the_same(text):
    assert cpulist.parse(text) == (0, 1, 2, 4)


@pytest.mark.parametrize(
    "text", ["3-1", "a", "1-", "-1", "0-9999999999", "0-70000", "1.5", "0-4:0"]
)
def test_nonsense_is_refused(text):
    with pytest.raises(ValueError, match=r"number|empty"):
        cpulist.parse(text)


def test_an_empty_word_of_a_mask_is_zero():
    assert cpulist.from_mask("0x00000001,,0x00000002") == (1, 64)


@given(st.sets(st.integers(0, 2000)))
def test_rendering_and_parsing_are_inverses(cpus):
    assert cpulist.parse(cpulist.render(cpus)) == tuple(sorted(cpus))


@given(st.text("0123456789-,: x{}²", max_size=12))
def test_any_text_is_read_in_order_or_refused(text):
    with contextlib.suppress(ValueError):
        found = cpulist.parse(text)
        assert list(found) == sorted(set(found))
