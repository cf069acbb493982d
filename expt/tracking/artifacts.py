"""The files that go with each run."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.config.schema import to_tree
from expt.report import document, outline, webpage
from expt.report.blocks import Picture
from expt.store import explanations
from expt.store.explanations import Explanation
from expt.store.folder import SweepStore

_LOG_BYTES = 4 << 20
_MOST_TRIALS_WITH_CHARTS = 20


def write_sweep(
    into: Path,
    result: SweepResult,
    folder: SweepStore,
    explained: Sequence[Explanation],
    pictures: Sequence[Picture],
) -> None:
    page = webpage.render(outline.page(result, pictures, explained))
    (into / webpage.NAME).write_text(page, "utf-8")
    (into / "report.json").write_text(document.dumps(document.report(result, explained)))
    _write_pictures(into, pictures)
    for one in explained:
        for name, file in explanations.trace_files(folder, one).items():
            link = into / "traces" / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(file.absolute())  # a trace can be too large for the temporary folder


def write_trial(
    into: Path, result: TrialResult, folder: SweepStore, pictures: Sequence[Picture]
) -> None:
    config = yaml.safe_dump(to_tree(result.trial.config), sort_keys=False, allow_unicode=True)
    (into / "config.yaml").write_text(config, "utf-8")
    threads = [
        {
            "launch": launch.id,
            "rank": rank.rank,
            "host": rank.host,
            "threads": rank.observation.threads,
        }
        for launch in result.launches
        for rank in launch.ranks
        if rank.observation
    ]
    (into / "threads.json").write_text(document.dumps(threads))
    write_standing(into, result)
    for launch in result.every_launch:
        for log in folder.logs(launch.id).glob("rank*.log"):
            _copy_tail(log, into / "logs" / launch.key.stem / log.name)
    _write_pictures(into, [picture for picture in pictures if result.trial.index in picture.trials])
    if copies_charts(folder):
        _write_pictures(into, [picture for picture in pictures if not picture.trials])


def write_standing(into: Path, result: TrialResult) -> None:
    """Write the file of a trial that other trials' launches can change, as it has its ratio."""
    (into / "trial.json").write_text(document.dumps(document.trial(result)))


def copies_charts(folder: SweepStore) -> bool:
    """Return whether each trial's run has the sweep's charts. Many would fill the store."""
    return len(folder.sweep.trials) <= _MOST_TRIALS_WITH_CHARTS


def _write_pictures(into: Path, pictures: Sequence[Picture]) -> None:
    for picture in pictures:
        (into / "pictures").mkdir(exist_ok=True)
        (into / "pictures" / picture.name).write_bytes(picture.png)


def _copy_tail(source: Path, target: Path) -> None:
    """Copy the end of a log, which can be gigabytes. The whole stays in the sweep's folder."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with source.open("rb") as file:
        cut = file.seek(max(os.fstat(file.fileno()).st_size - _LOG_BYTES, 0))
        notice = f"[the first {cut:,} bytes are only in the sweep's folder]\n" if cut else ""
        target.write_bytes(notice.encode() + file.read(_LOG_BYTES))
