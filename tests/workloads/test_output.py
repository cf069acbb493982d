import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import LaunchError
from expt.workloads.command import Command
from expt.workloads.support import output


@pytest.fixture
def read(tmp_path):
    def throughput(data, metric=r"rate: (\S+)", **keys):
        (tmp_path / "log").write_bytes(data if isinstance(data, bytes) else data.encode())
        return output.read(tmp_path / "log", Command(metric=metric, **keys))[0]

    return throughput


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("rate: 1.2e+01\n", 12),
        ("rate: 1,234,567.5", 1234567.5),
        ("rate: 12.5, loss: 3\r\n", 12.5),
        ("\x1b[1mrate:\x1b[0m \x1b[32m7\x1b[0m\n", 7),
        ("rate: 1\rrate: 2\rrate: 6\n", 3),
        (b"\xff\xfe\x80 rate: 5 \xc3\n", 5),
        ("nothing here\n", None),
    ],
)
def test_real_output_parses(read, printed, expected):
    assert read(printed) == expected


@pytest.mark.parametrize(
    ("metric", "printed", "expected"),
    [
        (r"rate: ([\d.]+)", "rate: 1.2e+03", 1200),
        (r"([\d.]+) img/s", "at 1,234.5 img/s", 1234.5),
        (r"^\d+,(\d+),", "1,234,567", 234),
    ],
)
def test_a_group_that_catches_part_of_a_number_does_not_mislead(read, metric, printed, expected):
    assert read(printed, metric) == expected


def test_skipped_matches_are_dropped_and_times_are_averaged_before_they_are_inverted(read):
    assert read("rate: 0.0\nrate: 10\nrate: 30\n", skip=1) == 20
    assert read("rate: 10\nrate: 30\n", time_unit="ms", items_per_step=64) == 3200


@pytest.mark.parametrize(
    ("printed", "said"),
    [("rate: 0", "average 0"), ("rate: nan", "average nan"), ("rate: 12,5", "not a number")],
)
def test_a_number_that_cannot_be_a_throughput_fails_the_launch(read, printed, said):
    with pytest.raises(LaunchError, match=said):
        read(printed)


def test_keras_counts_each_epochs_final_bar_and_not_evaluation(read):
    bar = (
        "\x08\x08\r\x1b[1m{}/500\x1b[0m \x1b[32m━━━\x1b[0m \x1b[1m{}s\x1b[0m {}ms/step - loss: 0.3"
    )
    epochs = [
        f"Epoch {n}/3\n{bar.format(1, 9, 900)}"
        f"{bar.format(500, 0, ms - 1)}{bar.format(500, ms // 2, ms)}\n"
        for n, ms in enumerate([90, 8, 12], 1)
    ]
    printed = "".join(epochs) + "313/313 - 1s - 2ms/step - loss: 0.1\n"
    assert read(printed, "keras", skip=1, items_per_step=128) == pytest.approx(12_800)
    assert read("Epoch 1/1\n100/100 - 140s - 1s/step\n", "keras") == pytest.approx(1 / 1.4)


def test_memory_does_not_grow_with_the_output_even_on_one_endless_line(tmp_path):
    (tmp_path / "log").write_bytes((b"x " * 50_000 + b"rate: 1234 ") * 400 + b"rate: 1635")
    tracemalloc.start()
    found, _ = output.read(tmp_path / "log", Command(metric=r"rate: (\S+)"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == 1235
    assert peak < 12 << 20


@given(
    st.floats(1e-3, 1e12),
    st.sampled_from(["{!r}", "{:e}", "{:,.3f}", "{:_.3f}", "{:.4g}"]),
    st.binary(max_size=20),
)
def test_any_printed_number_reads_back_among_any_noise(read, value, style, noise):
    text = style.format(value)
    expected = float(text.replace(",", ""))
    assert read(noise + f"\nrate: {text}\n".encode() + noise) == expected


@pytest.mark.parametrize(
    ("keys", "is_noted"),
    [
        ({"metric": r"took (\S+) ms"}, True),
        ({"metric": r"(\d+)\s*s/step"}, True),
        ({"metric": r"took (\S+) ms", "time_unit": "ms"}, False),
        ({"metric": r"(\S+) samples/s"}, False),
    ],
)
def test_a_time_that_would_be_ranked_as_a_rate_gets_a_note(keys, is_noted):
    assert bool(Command(**keys).notes()) == is_noted
