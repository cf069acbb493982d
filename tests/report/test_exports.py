import csv
import io
import random
import struct
from html.parser import HTMLParser

import pytest

from expt.config.overrides import spell
from expt.report import pictures, spreadsheet
from tests.report.forms import details_of, markdown_of, page_of, print_report, rankings_of
from tests.support import machine_of, rank_of, result_of, trials_of

NASTY = "<script>alert(1)</script> [bold red]x | $\\frac$ \x1b[2J"


@pytest.fixture(scope="module")
def nasty():
    trials = trials_of(f"+vars.v={spell(NASTY)},plain", "workload.unit='=cmd()'", "--", "true")
    return result_of(trials, lambda trial: [10.0 + trial.index, 11.0, 12.0, 11.5, 10.5])


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.mark.slow
def test_the_page_is_self_contained_and_keeps_text_as_text(nasty):
    page = Page(page_of(nasty, pictures.draw(nasty)))
    assert "script" not in page.tags
    assert "<script>alert(1)</script>" in page.text
    assert page.links
    assert all(link.startswith("data:image/png") for link in page.links)


def test_the_terminal_keeps_text_as_text(nasty, capsys):
    print_report(nasty)
    out = capsys.readouterr().out
    assert "[bold red]x" in out
    assert "\x1b" not in out


def test_csv_holds_the_numbers_and_no_formula(nasty):
    first, second = csv.DictReader(io.StringIO(spreadsheet.render(nasty)))
    assert (float(first["throughput"]), float(second["throughput"])) == (11.2, 11.0)
    assert first["unit"] == "'=cmd()"


def test_markdown_tables_keep_their_columns(nasty):
    text = markdown_of(nasty)
    rows = [line for line in text.splitlines() if line.startswith("|")][:4]
    assert len({row.replace("\\|", "").count("|") for row in rows}) == 1
    assert "<script>" not in text


def test_a_healthy_sweep_has_no_findings_and_a_shared_one_prints_once(capsys):
    trials = trials_of("+vars.i=range(8)", "measure.repeats=2")
    print_report(result_of(trials, lambda _: [1.0, 1.1]))
    assert "Try" not in capsys.readouterr().out
    print_report(result_of(trials, lambda _: [1.0, 1.1], ranks=[rank_of(seen={"intra_op": 9})]))
    assert capsys.readouterr().out.count("oversubscribed") == 1


@pytest.mark.slow
def test_pictures_of_100_trials_on_128_cores_stay_a_sensible_size():
    chance = random.Random(0)
    ranks = [rank_of(n, f"{16 * n}-{16 * n + 15}") for n in range(8)]
    trials = trials_of("+vars.a=range(10)", "+vars.b=range(10)", "measure.repeats=2")
    topology = machine_of(2, 2, 4, 8, 2, gpu_nodes=(0, 1, 2, 3))
    drawn = pictures.draw(
        result_of(trials, lambda _: [chance.uniform(1, 2) for _ in range(2)], topology, ranks)
    )
    assert [picture.name for picture in drawn] == [
        "gains.png",
        "throughput.png",
        "heat_map.png",
        "step_times.png",
        "machine-1.png",
    ]
    for picture in drawn:
        width, height = struct.unpack(">II", picture.png[16:24])
        assert 400 < width < 1500
        assert 200 < height < 3000


def test_the_report_says_when_thread_counts_were_not_observed():
    def notes(seen):
        ranks = [rank_of(seen=seen)]
        return str(result_of(trials_of(), lambda _: [1.0], ranks=ranks).notes)

    assert "no pool was observed" in notes({"intra_op": None, "inter_op": None})
    assert "no pool was observed" not in notes({})


@pytest.mark.parametrize(
    ("pools", "layout"),
    [([2], "1 × 2"), ([None], "1 × ?"), ([2, None], "2 × ?"), ([3, 2], "2 × 2–3")],
)
def test_the_ranking_shows_only_thread_counts_that_were_observed(pools, layout):
    ranks = [rank_of(n, seen={"intra_op": size}) for n, size in enumerate(pools)]
    result = result_of(trials_of("threading=omp1"), lambda _: [1.0], ranks=ranks)
    (ranking,), (facts,) = rankings_of(result), details_of(result)
    assert ranking.rows[0][2] == layout
    details = dict(zip(facts.header, facts.rows[0], strict=True))
    assert details.get("intra-op threads asked for") == ("1" if None in pools else None)


@pytest.mark.slow
def test_the_scaling_picture_says_when_its_thread_counts_were_only_asked_for():
    ranks = [rank_of(seen={"intra_op": None})]
    result = result_of(trials_of("threading=omp1,omp2"), lambda _: [1.0], ranks=ranks)
    (scaling,) = (picture for picture in pictures.draw(result) if picture.name == "scaling.png")
    assert "as asked for" in scaling.caption
