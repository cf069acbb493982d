"""Full grids over `tune`'s own settings, as recorded in `recorded/`.

`python -m benchmarks.grids [NAME...]` records them again, on the machine that it runs on.
"""

import json
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from benchmarks.harness import HERE, expt, timed
from expt.cli import invocation
from expt.config.schema import Trial
from expt.driver import composing
from expt.store.folder import SweepStore
from expt.store.records import LaunchRecord

_PROGRAM = sys.executable, str(HERE / "programs" / "small_cnn.py")
_SCRIPT_KEYS = "precision.xla=false", "runtime.hugepages=false", "workload.max_warmup=0.5"
_KEYS = {
    "matmul": ("workload=matmul", "measure.seconds=0.3"),
    "model": ("workload=model", "workload.path={folder}/cnn", "measure.seconds=0.3"),
    "script": ("workload=script", *_SCRIPT_KEYS, "measure.seconds=0.7", "--", *_PROGRAM),
}
NAMES = tuple(_KEYS)
_ROUNDS = {"matmul": 5, "model": 5, "script": 3}
_SEEN = ("allocator", "onednn", "xla", "intra_op", "inter_op", "huge_page_bytes")
"""What a search reads of a rank, to tell whether a knob reached it."""


class Setting(msgspec.Struct, frozen=True):
    """One trial of a grid. The last three fields have a value for each of its launches."""

    varied: dict[str, str]
    resolved: dict[str, int]
    seen: dict[str, Any]
    started: list[float]
    """Seconds since the grid's first launch."""
    seconds: list[float]
    throughputs: list[float]


def load(name: str) -> list[Setting]:
    """Return a recorded grid. Its first setting is the default one."""
    return msgspec.json.Decoder(Setting).decode_lines(_path(name).read_bytes())


def trials(name: str, settings: Sequence[Setting], folder: Path) -> tuple[Trial, ...]:
    """Return a recorded grid's trials, whatever settings `tune` would try on this machine."""
    (folder / "cnn").mkdir(exist_ok=True)
    (folder / "cnn" / "saved_model.pb").touch()  # composing only looks for it
    study = _write_study([setting.varied for setting in settings], folder)
    return composing.sweep(invocation.read([study, *_keys(name, folder)]).arguments).trials


def record(name: str, folder: Path) -> None:
    """Run the full grid of the settings that `tune` would search, and store it."""
    if name == "model":
        timed(folder, *_PROGRAM, "--export", "cnn")
    space = composing.search(invocation.read(_keys(name, folder)).arguments).trials
    study = _write_study([trial.varied for trial in space], folder)
    expt(folder, study, f"measure.repeats={_ROUNDS[name]}", *_keys(name, folder))
    store(name, space, SweepStore.find(None, folder / "outputs").launches())


def store(name: str, space: Sequence[Trial], launches: Sequence[LaunchRecord]) -> None:
    if failed := [launch for launch in launches if not launch.throughput]:
        raise RuntimeError(f"A launch of the grid failed: {failed[0].error}")
    launches = sorted(launches, key=lambda launch: launch.started)
    settings = []
    for trial in space:
        own = [launch for launch in launches if launch.key.trial == trial.index]
        setting = Setting(
            trial.varied,
            own[0].resolved,
            {field: getattr(own[0].ranks[-1].observation, field) for field in _SEEN},
            [round(launch.started - launches[0].started, 1) for launch in own],
            [round(launch.seconds - launch.import_seconds, 2) for launch in own],
            [float(f"{launch.throughput:.4g}") for launch in own],
        )
        settings.append(setting)
    _path(name).write_bytes(msgspec.json.Encoder().encode_lines(settings))


def _path(name: str) -> Path:
    return HERE / "recorded" / f"{name}.jsonl"


def _keys(name: str, folder: Path) -> list[str]:
    return [key.replace("{folder}", str(folder)) for key in _KEYS[name]]


def _write_study(space: Sequence[dict[str, str]], folder: Path) -> str:
    """Write a study with a case for each setting, and return the override that runs it."""
    cases = [{key: _value(text) for key, text in varied.items()} for varied in space]
    (folder / "grid.yaml").write_text(json.dumps({"cases": cases}))
    return f"study={folder}/grid.yaml"


def _value(text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        return text


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"There is no grid {', '.join(unknown)}. Choose from {', '.join(NAMES)}.")
    for grid in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as scratch:
            record(grid, Path(scratch))
