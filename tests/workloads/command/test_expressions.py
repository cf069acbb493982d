import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from expt.errors import BadInput, LaunchError
from expt.workloads.command import Command


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("rate: 1.2e+01\n", 12),
        ("rate: 1,234,567.5", 1234567.5),
        ("rate: 12.5, loss: 3\r\n", 12.5),
        ("\x1b[1mrate:\x1b[0m \x1b[32m7\x1b[0m\n", 7),
        ("rate: 1\rrate: 2\rrate: 6\n", 1.8),
        (b"\xff\xfe\x80 rate: 5 \xc3\n", 5),
        ("nothing here\n", None),
    ],
)
def test_real_output_parses(read, printed, expected):
    assert read(printed) == (expected and pytest.approx(expected, rel=1e-12))


@pytest.mark.parametrize(
    ("metric", "printed", "expected"),
    [
        (r"rate: ([\d.]+)", "rate: 1.2e+03", 1200),
        (r"([\d.]+) img/s", "at 1,234.5 img/s", 1234.5),
        (r"^\d+,(\d+),", "1,234,567", 234),
        (r"^(\d+),", "12,345,678", 12),
        (r"^(?:[^,]*,){2}([^,]*)", "1,234,567,890", 567),
        (r".*(\d+) img/s", "at 1,234 img/s", 1234),
        (r"rate: ([\d.]+),", "rate: 1,234.5, loss: 3", 1234.5),
        (r"(\d+) img/s", "at 12.75 img/s", 12.75),
        (r"rate: (\d+)", "rate: 12.75.", 12.75),
        (r"([\d.]+) img/s", "training...12.5 img/s", 12.5),
        (r"([\d.]+) img/s", "steps 1-20 img/s", 20),
        (r"rate: ([\d.]+)", "rate: 1.2k samples/s", 1200),
        (r"rate: ([\d.]+)k", "rate: 1.2k samples/s", 1.2),
        (r"rate: ([\d.]+)", "rate: 12GB/s", 12),
    ],
)
def test_a_group_that_catches_part_of_a_number_does_not_mislead(read, metric, printed, expected):
    assert read(printed, metric) == pytest.approx(expected, rel=1e-12)


def test_skipped_matches_are_dropped_and_times_are_averaged_before_they_are_inverted(read):
    assert read("rate: 0.0\nrate: 10\nrate: 30\n", skip=1) == pytest.approx(15)
    assert read("rate: 10\nrate: 30\n", time_unit="ms", items_per_step=64) == 3200


@pytest.mark.parametrize(
    ("printed", "said"),
    [("rate: 0", "average 0"), ("rate: nan", "average nan"), ("rate: 12,5", "not a number")],
)
def test_a_number_that_cannot_be_a_throughput_fails_the_launch(read, printed, said):
    with pytest.raises(LaunchError, match=said):
        read(printed)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_output_even_on_one_endless_line(read):
    printed = (b"x " * 50_000 + b"rate: 1234 ") * 400 + b"rate: 1635"
    read("rate: 1")
    tracemalloc.start()
    found = read(printed, average="time")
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
    assert read(noise + f"\nrate: {text}\n".encode() + noise, average="time") == expected


@pytest.mark.parametrize(
    ("keys", "is_noted"),
    [
        ({"metric": r"took (\S+) ms"}, True),
        ({"metric": r"(\d+)\s*s/step"}, True),
        ({"metric": r"took (\S+) ms", "time_unit": "ms"}, False),
        ({"metric": r"(\S+) samples/s"}, False),
        ({"metric": r"step \(ms\): (\S+)"}, True),
        ({"metric": r"step_time=(\S+)"}, True),
        ({"metric": r"\(img/s\):\s+(\S+)"}, False),
        ({"metric": r"time \S+ s, (\S+) tokens per second"}, False),
    ],
)
def test_a_time_that_would_be_ranked_as_a_rate_gets_a_note(keys, is_noted):
    assert bool(Command(**keys).notes()) == is_noted


def test_a_time_is_noted_when_only_the_output_names_its_unit(reading):
    assert "seems to capture a time" in reading("step: 19 ms", r"step: (\S+)").notes[0].text
    assert not reading("step: 19 samples/s", r"step: (\S+)").notes


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, 200 / 11),
        ({"average": "time"}, 55),
        ({"average": "last"}, 10),
        ({"time_unit": "s"}, 1 / 55),
        ({"time_unit": "s", "average": "time"}, 0.055),
        ({"time_unit": "s", "average": "last"}, 0.1),
    ],
)
def test_matches_cover_equal_work_unless_the_user_says_otherwise(read, keys, expected):
    assert read("100 img/s\n10 img/s\n", r"(\S+) img/s", **keys) == pytest.approx(expected)


@given(st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=20), st.integers(0, 4))
def test_the_rate_is_work_over_time_to_within_the_rounding_it_reports(reading, seconds, digits):
    found = reading("".join(f"rate: {4096 / each:.{digits}f}\n" for each in seconds))
    truth = 4096 * len(seconds) / sum(seconds)
    assert abs(truth / found.throughput - 1) <= found.rounding + 1e-9
    assert found.rounding < 0.4 / 10**digits


def test_a_rate_of_zero_is_left_out_before_the_first_step_and_refused_after_it(reading):
    found = reading("rate: 0.0\nrate: 12\n")
    assert (found.throughput, len(found.notes)) == (12, 1)
    with pytest.raises(LaunchError, match=r"workload\.average=time"):
        reading("rate: 12\nrate: 0.0\n")


@pytest.mark.parametrize("number", ["48,07", "1.234,56", "0,123", "1234,567"])
@pytest.mark.parametrize("metric", [r"([\d.]+) tokens", r"([\d,.]+) tokens", r"at (\d+)"])
def test_a_decimal_comma_is_refused_by_name(read, number, metric):
    with pytest.raises(LaunchError, match="comma"):
        read(f"at {number} tokens per second", metric)


@pytest.mark.parametrize("printed", ["rate: 48,070 img/s", "rate: 48 070 img/s"])
def test_a_number_with_two_readings_is_never_read_in_silence(reading, printed):
    assert "thousands" in reading(printed, r"([\d.]+) img/s").notes[0].text


@pytest.mark.parametrize(
    ("metric", "printed", "keys"),
    [
        (r"([\d.]+)it/s", "1/9 [00:00<00:04,  2.00it/s]\r2/9 [00:02<00:14,  2.00s/it]\n", {}),
        (r"took (\S+) ms", "step 1 took 900 ms\nstep 2 took 1.2 s\n", {"time_unit": "ms"}),
    ],
)
def test_an_expression_that_misses_lines_in_another_unit_gets_a_warning(
    reading, metric, printed, keys
):
    assert "missed lines" in reading(printed, metric, **keys).notes[0].text
    assert not reading(printed.splitlines()[0] + "\nall done in 3 s\n", metric, **keys).notes


def test_an_extra_metric_has_its_mean_and_its_last_value(reading):
    printed = "".join(f"loss {loss} gain -{loss}\n" for loss in (2.0, 1.0, 0.5, 0.1))
    extras = {"loss": r"loss (\S+)", "gain": r"gain -?([\d.]+)"}
    assert reading(printed, None, extra_metrics=extras).metrics == pytest.approx(
        {"loss": 0.9, "loss_last": 0.1, "gain": -0.9, "gain_last": -0.1}
    )


@pytest.mark.slow
def test_a_line_of_dots_is_read_and_an_expression_that_never_ends_is_stopped(read):
    assert read("." * 400_000 + " 5 img/s\n", r"(\S+) img/s") == 5
    with pytest.raises(LaunchError, match="takes too long"):
        read("a" * 60 + "\n", r"((?:a|aa)+)\1[bc]")


@pytest.mark.parametrize("metric", ["(a{99999999999})", "((?:a{9999}){9999})", "(" * 5000])
def test_an_expression_that_cannot_be_compiled_is_refused(metric):
    with pytest.raises(BadInput, match=r"^workload\.metric"):
        Command(argv=("true",), metric=metric).validate("float32")
