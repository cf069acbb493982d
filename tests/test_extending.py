"""The examples in docs/architecture.md work as they are written."""

import json
import re
import shlex
import shutil

from tests.support import BRIEF, ROOT, architecture_examples


def test_a_workload_a_scheduler_and_a_collector_are_one_new_file_each(shell):
    page, copy = (ROOT / "docs/architecture.md").read_text(), shell.path / "copy"
    shutil.copytree(ROOT / "expt", copy / "expt")
    shutil.copytree(ROOT / "conf", copy / "expt/conf")
    for name, source in architecture_examples().items():
        (copy / name).write_text(source)
    arguments = shlex.split(re.search(r"^python -m expt (.*)", page, re.MULTILINE)[1])

    done = shell.run(*arguments, *BRIEF, env={"PYTHONPATH": str(copy), "HOME": str(shell.path)})

    (trial,) = json.loads(done.stdout)["trials"]
    assert (trial["status"], trial["unit"]) == ("ok", "rows/s")
    assert (shell.path / "benchmark.lock").exists()
    assert trial["launches"][0]["ranks"][0]["observed"]["readings"]["open_files"] >= 3
