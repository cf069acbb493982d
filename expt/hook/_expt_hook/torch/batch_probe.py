"""PyTorch: the first batches of each training loader, up to those of the second epoch.

Those batches take their random numbers from their own indices, so they are the same whichever
process reads them. What still differs between launches is then a real change of the data.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import mmap
import os
import random
import struct
import sys
import zlib
from collections.abc import Iterator
from typing import Any

from ..core.probe import Probe
from . import training_input
from .probe import EMPTY, UPDATES, extended

_BATCHES, _BATCHES_OF_FIRST_UPDATES, _MOST_PASSES = 6, 512, 12
_NAME = "_expt_probe"
_IS_OVER, _HAS_DRAWN, _HAS_UPDATED, _REPEATS_DRAWS = range(4)
_FIRST_DRAWS = struct.Struct("=4xq3d")
"""After the flags: the first worker's process, and the first number of each of its generators."""


class BatchProbe:
    def __init__(self, torch: Any, probe: Probe) -> None:
        self._torch, self._probe = torch, probe
        self._flags = mmap.mmap(-1, _FIRST_DRAWS.size)
        """Shared with forked workers."""
        self._passes: collections.Counter[tuple[str, int]] = collections.Counter()
        self._numbers: dict[tuple[str, int], int] = {}
        self._finished: set[tuple[str, int]] = set()
        self._training_site: tuple[str, int] | None = None
        self.begin_pass = probe.guarded(self._begin_pass)
        self.add_batch = probe.guarded(self._add_batch)

    def watch(self) -> None:
        training_input.watch_sites(self._torch)
        fetcher_class = self._torch.utils.data._utils.fetch._MapDatasetFetcher
        original = fetcher_class.fetch

        @functools.wraps(original)
        def fetch(fetcher: Any, indices: Any) -> Any:
            taken = vars(fetcher)[_NAME] = vars(fetcher).get(_NAME, 0) + 1
            most = _BATCHES if self._flags[_HAS_UPDATED] else _BATCHES_OF_FIRST_UPDATES
            if taken > most or self._flags[_IS_OVER]:
                return original(fetcher, indices)
            with self._seeded(zlib.crc32(repr(indices).encode())):
                return original(fetcher, indices)

        fetcher_class.fetch = fetch

    @contextlib.contextmanager
    def _seeded(self, seed: int) -> Iterator[None]:
        torch, numpy = self._torch.default_generator, sys.modules.get("numpy.random")

        def next_draws() -> tuple[Any, ...]:
            one = self._torch.rand((), device="cpu").item()
            return random.random(), one, numpy.random() if numpy else 0.0

        def reseed() -> None:
            for seed_one in (random.seed, torch.manual_seed, *([numpy.seed] if numpy else [])):
                seed_one(seed)

        before: Any = random.getstate(), torch.get_state(), numpy and numpy.get_state()
        own_draws = next_draws()
        reseed()
        undrawn = next_draws()
        reseed()
        try:
            yield
        finally:
            has_drawn = [now != then for now, then in zip(next_draws(), undrawn)]
            self._flags[_HAS_DRAWN] |= any(has_drawn)
            self._note_first_draws(own_draws, has_drawn)
            random.setstate(before[0])
            torch.set_state(before[1])
            if numpy:
                numpy.set_state(before[2])

    def _note_first_draws(self, draws: tuple[Any, ...], are_used: list[bool]) -> None:
        """A `worker_init_fn` with a fixed seed gives every epoch the same augmentation."""
        worker = self._torch.utils.data.get_worker_info()
        pid, *earlier = _FIRST_DRAWS.unpack_from(self._flags)
        if worker and worker.id == 0 and pid != os.getpid():
            same = (is_used and a == b for is_used, a, b in zip(are_used, draws, earlier))
            self._flags[_REPEATS_DRAWS] |= any(same)
            self._flags[4:] = _FIRST_DRAWS.pack(os.getpid(), *draws)[4:]

    def _begin_pass(self, loader: Any) -> tuple[str, tuple[str, int], bool] | None:
        """Returns what `add_batch` needs, if the pass is to be noted."""
        torch, site = self._torch, training_input.site_of(loader)
        if not training_input.is_for_training(torch, loader):
            return None
        if site in self._finished or sum(self._passes.values()) >= _MOST_PASSES:
            self._flags[_IS_OVER] |= site == self._training_site
            return None
        is_indexed = not isinstance(loader.dataset, torch.utils.data.IterableDataset)
        self._probe.note_traits(
            site,
            loader=True,
            indexed_loader=is_indexed,
            persistent_workers=loader.persistent_workers,
            pinned=loader.pin_memory,
        )
        has_trained = bool(self._probe.training.updates)
        if is_later := has_trained and site in self._passes:
            self._finished.add(site)
        if has_trained:  # how many numbers were drawn until now depends on the launch's pace
            parts = loader, training_input.sampler_of(loader)
            own = (getattr(part, "generator", None) for part in parts)
            for generator in filter(None, {torch.default_generator, *own}):
                if isinstance(generator, torch.Generator):
                    generator.manual_seed(generator.initial_seed() % 2**62 + 1)
        else:
            self._probe.note(workers=loader.num_workers)
        self._passes[site] += 1
        number = self._numbers.setdefault(site, len(self._numbers))
        return f"{'later ' * is_later}{number}.{self._passes[site]}", site, is_later

    def _add_batch(self, noted: tuple[str, tuple[str, int], bool], batch: Any) -> None:
        (name, site, is_later), training = noted, self._probe.training
        sketches = training.batches.get(name, [])
        if not training.updates:
            self._training_site = site
        self._flags[_HAS_UPDATED] = len(training.updates) > UPDATES
        if len(sketches) < _BATCHES:
            sketch = extended(self._torch, sketches[-1] if sketches else EMPTY, batch)
            self._probe.note(
                batches={**training.batches, name: [*sketches, sketch]},
                has_crossed_epoch=training.has_crossed_epoch
                or (is_later and site == self._training_site),
                input_draws=bool(self._flags[_HAS_DRAWN]),
                repeats_draws=bool(self._flags[_REPEATS_DRAWS]),
            )
