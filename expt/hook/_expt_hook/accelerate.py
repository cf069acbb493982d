"""Accelerate's instrumentor: where one rank reads every rank's batch, each counts its own share."""

from __future__ import annotations

import functools
import time
from typing import Any

from . import protocol
from .core import batches
from .core.instrumentors import Instrumentor
from .core.recorder import Recorder


def _patch(module: Any, recorder: Recorder) -> None:
    original = module.DataLoaderDispatcher.__iter__

    @functools.wraps(original)
    def watched(loader: Any) -> Any:
        return _Shares(original(loader), recorder)

    module.DataLoaderDispatcher.__iter__ = watched


class _Shares:
    def __init__(self, shares: Any, recorder: Recorder) -> None:
        self._shares, self._recorder = shares, recorder
        self._pipeline = recorder.add_pipeline(protocol.Stages(batched=True))

    def __iter__(self) -> _Shares:
        return self

    def __next__(self) -> Any:
        start = time.monotonic()
        with self._recorder.fetching("DataLoader") as is_visible:
            share = next(self._shares)
        if is_visible:
            fetches = self._recorder.add_fetch(
                start, batches.first_size(share) or 0, self._pipeline
            )
            fetches.tokens += batches.count_tokens(share)
        return share


INSTRUMENTOR = Instrumentor(
    "Accelerate",
    oldest="0.20",
    newest="1.16",
    patches={"accelerate.data_loader": _patch},
    runs_loops=False,
)
