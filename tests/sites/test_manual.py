"""The commands of the README and of the manual's first pages work, in the order of reading."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.schedulers.slurm.conftest import cluster, daemons  # noqa: F401
from tests.support import BOTH, PYTHON, ROOT

FIRST_PAGES = ("script", "tuning", "explain", "exec", "slurm", "python")
SHORT = "measure.repeats=2 measure.seconds=0.2"


def blocks(path):
    return re.findall(r"^ *```(\w+)\n(.*?)^ *```", path.read_text(), re.MULTILINE | re.DOTALL)


def commands(path):
    """Yield a page's commands, each with its language. Output and files are left out."""
    for language, text in blocks(path):
        if language == "python" and not text.startswith("# "):
            yield language, text
        elif language in ("sh", "console"):
            lines = re.findall(
                r"^ *(?:\$ )?((?:python -m )?expt .*)", text.replace("\\\n", ""), re.M
            )
            yield from (("sh", line) for line in lines)


def shortened(line):
    """Return the command with fewer and shorter launches, and otherwise as it is written."""
    head, word, rest = re.match(r"(.*?expt) (\S+)(.*)", line).groups()
    own, dashes, command = rest.partition("  #")[0].partition(" -- ")
    if word == "exec":
        command = re.sub(r"--epochs \d+", "--epochs 1", command)
    if word == "tune" or "=" in word:
        own += f" {SHORT}" + (" workload.max_warmup=0.2" if "workload=script" in line else "")
    if word == "tune":
        own += " tune.budget=20"
    return f"{head} {word}{own}{dashes}{command}"


@pytest.mark.usefixtures("cluster")
@pytest.mark.timeout(900)
def test_a_reader_can_follow_them(shell):
    pages = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in FIRST_PAGES)]
    for _, text in (block for page in pages for block in blocks(page)):
        if named := re.match(r"# (\S+\.(?:py|yaml))\n", text):
            shell.write(named[1], text)
    env = shell.env | {"PATH": f"{Path(PYTHON).parent}:{os.environ['PATH']}"}
    ran = set()
    for language, text in (command for page in pages for command in commands(page)):
        if text.startswith("expt ui"):  # it serves for ever; tests/tracking opens it in a browser
            continue
        code = text if language == "python" else shortened(text)
        if code not in ran:
            argv = ["taskset", "-c", BOTH, language, "-c", code]
            done = subprocess.run(argv, cwd=shell.path, env=env, capture_output=True, text=True)
            assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"
            ran.add(code)
    verbs = {code.split()[1] for code in ran}
    assert {"tune", "explain", "exec", "plan", "workload=script", "expt"} <= verbs
