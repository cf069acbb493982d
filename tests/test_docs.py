"""The manual keeps up with the code."""

import dataclasses
import re
import shlex

import pytest

from expt import Context, Step, limits, workloads
from expt.analysis import affinity
from expt.cli.main import VERBS
from expt.config import typed
from expt.config.groups import Groups
from expt.config.overrides import spell
from expt.config.schema import Config, to_tree
from expt.report import document
from expt.store import explanations
from expt.tracking import content
from tests.support import ROOT, result_of, trials_of

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def page(name):
    return (ROOT / "docs" / name).read_text()


def key_rows(kind, defaults, prefix):
    return [
        f"| `{prefix}{name}` | {typed.describe(hint)} "
        f"| `{spell(defaults[name])}` | {about['doc']} |"
        for name, (hint, about) in typed.keys_of(kind).items()
        if name != "name" and about
    ]


def every_key_row():
    tree, rows = to_tree(Config()), []
    for name, (kind, _) in typed.keys_of(Config).items():
        if dataclasses.is_dataclass(kind):
            rows += key_rows(kind, tree[name], f"{name}.")
    rows += key_rows(Config, tree, "")
    for name in workloads.names():
        rows += key_rows(workloads.find(name), typed.defaults(name)["workload"], "workload.")
    return rows


def test_keys_md_has_every_key_with_its_type_default_and_meaning():
    listed, rows = re.findall(r"^\| `.*", page("keys.md"), re.MULTILINE), every_key_row()
    missing = [row for row in rows if row not in listed]
    assert not missing, "\n".join(["Add to docs/keys.md:", *missing])
    assert listed == rows


def test_the_reference_has_every_finding_and_no_other():
    source = "".join(path.read_text() for path in ROOT.glob("expt/analysis/findings/*.py"))
    codes = set(re.findall(r'Finding\(\s*"(\w+)"', source))
    assert set(re.findall(r"^\| `(\w+)`", page("findings.md"), re.MULTILINE)) == codes
    assert len(codes) > 10


def test_the_reference_has_every_public_name():
    result = result_of(trials_of("threading=omp1,omp2"), lambda trial: [1.0, 1.1])
    report = document.report(result)
    launch = report["trials"][0]["launches"][0]
    rank = launch["ranks"][0]
    tags = content.trial_runs(result)[0][0].tags
    names = {
        *VERBS,
        *affinity.VERDICTS,
        *report,
        *report["conclusion"],
        *content.sweep_run(result).tags,
        *report["trials"][0],
        *launch,
        *rank,
        *rank["observed"],
        *(re.sub(r"^finding\..*", "finding.CODE", tag) for tag in tags),
        *(field.name for kind in (Context, Step) for field in dataclasses.fields(kind)),
    }
    assert names - set(re.findall(r"`([\w.]+)[` ]", page("reference.md"))) == set()


def test_the_reference_has_every_field_of_an_explanation():
    kinds = [x for x in vars(explanations).values() if hasattr(x, "__struct_encode_fields__")]
    names = {name for kind in kinds for name in kind.__struct_encode_fields__}
    section = page("reference.md").partition("| In `explain --json`")[2].partition("\n\n")[0]
    assert "removes_finding" in names
    assert names - set(re.findall(r"`(\w+)`", section)) == set()


def test_the_reference_states_the_limits():
    values = {name: getattr(limits, name) for name in filter(str.isupper, vars(limits))}
    in_code = [f"{n >> 20} MiB" if "BYTES" in name else f"{n:,}" for name, n in values.items()]
    section = page("reference.md").partition("## Limits\n")[2].partition("\n## ")[0]
    in_table = re.findall(r"^\|.*\| (\d.*) \|$", section, re.MULTILINE)
    assert sorted(in_table) == sorted(in_code)


def test_every_study_has_a_page_and_the_readme_lists_every_page():
    assert {path.stem for path in ROOT.glob("docs/studies/*.md")} == set(Groups().options("study"))
    listed = set(re.findall(r"\]\((docs/[^)#]+\.md)", PAGES[0].read_text()))
    assert listed == {str(path.relative_to(ROOT)) for path in PAGES[1:]}


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere(path):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([\w-]+))?\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]


@pytest.mark.slow
def test_the_manuals_commands_compose(tmp_path, monkeypatch):
    """Those that need neither a cluster nor a file that only the reader has."""
    monkeypatch.chdir(tmp_path)
    text = "\n".join(path.read_text() for path in PAGES).replace("\\\n", " ")
    for name, body in re.findall(r"^```\w+\n# (\S+\.(?:py|yaml))\n(.*?)^```", text, re.M | re.S):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(body)
    lines = re.findall(r"^(?:python -m )?expt (?:plan |tune )?([\w.+-]+=.*)", text, re.MULTILINE)
    lines = [x for x in lines if not re.search(r"launcher=|\.xml|workload\.(path|data|log)=", x)]
    assert len(lines) > 20
    for line in lines:
        assert trials_of(*shlex.split(line, comments=True)), line
