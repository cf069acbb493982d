"""Data-parallel training on MNIST, or on images like it."""

import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from expt.errors import LaunchError
from expt.keys import key
from expt.notes import Note
from expt.step import Context, Step
from expt.workloads.base import BuiltinStep, MpiWorkload, Summary, Table

if TYPE_CHECKING:
    from expt.workloads.mnist.digits import Digits

_URL = "https://storage.googleapis.com/tensorflow/tf-keras-datasets/mnist.npz"
_STEPS_AN_EPOCH = 500
_PARAMETERS = 1_199_882
_FLOPS_AN_IMAGE = 3 * 2 * (26**2 * 9 * 32 + 24**2 * 9 * 32 * 64 + 9216 * 128 + 128 * 10)
_HISTORY = ("loss", "accuracy", "learning_rate", "step_ms")


@dataclass(frozen=True)
class Mnist(MpiWorkload):
    data: str = key("synthetic", "`synthetic`, `mnist`, an `.npz`, or a folder of IDX files.")
    url: str = key(_URL, "Where `data=mnist` is fetched from, once.")
    batch: int = key(128, "Images a step on each rank.", low=1)
    epochs: int | None = key(None, "Train in full; null times a window of steps.", low=1)
    steps_per_epoch: int | None = key(None, "null is 500 divided among the ranks.", low=1)
    learning_rate: float = key(0.001, "Adam's, for one rank; it grows with the ranks.", above=0)
    warmup_epochs: float = key(3.0, "The epochs over which it grows.", low=0)

    UNIT = "images/s"

    def validate(self, precision: str) -> None:
        if self.data not in ("synthetic", "mnist"):
            self._digits(0)

    def fetch(self) -> None:
        if self.data == "mnist":
            from expt.workloads.mnist import digits

            digits.download(self.url)
            self._digits(0)

    def notes(self) -> tuple[Note, ...]:
        note = Note("synthetic_data", "Accuracy and loss are on synthetic data.")
        return (note,) if self.data == "synthetic" else ()

    def metric_label(self, name: str) -> str:
        is_made_up = self.data == "synthetic" and name.endswith(("accuracy", "loss"))
        return f"{name} (synthetic)" if is_made_up else name

    def memory_bytes(self, threads: int, cpus: int) -> int:
        return 700_000 * self.batch

    def step_seconds(self) -> float | None:
        return None if self.epochs else 0.003 * self.batch

    def rate(self, epoch: float, ranks: int) -> float:
        """Return the learning rate at an epoch. It grows linearly to `ranks` times the base."""
        grown = min(epoch / self.warmup_epochs, 1) if self.warmup_epochs else 1
        return self.learning_rate * (1 + (ranks - 1) * grown)

    def build(self, context: Context) -> Step:
        import numpy as np

        from expt.workloads.mnist.training import Trainer
        from expt.workloads.mpi import World

        world, data = World(context), self._digits(context.seed)
        trainer = Trainer(context, world)
        shard = np.arange(world.rank, len(data.x_train), world.size)
        if not len(shard):
            raise LaunchError(f"{self.data} has fewer images than there are ranks")
        per_epoch = self.steps_per_epoch or max(_STEPS_AN_EPOCH // world.size, 1)
        random, queue = np.random.default_rng([context.seed, world.rank]), shard[:0]
        history: list[tuple[float, ...]] = []

        def run() -> float:
            nonlocal queue
            start = time.perf_counter()
            while len(queue) < self.batch:
                queue = np.concatenate([queue, random.permutation(shard)])
            rows, queue = queue[: self.batch], queue[self.batch :]
            rate = self.rate((len(history) + 1) / per_epoch, world.size)
            loss, accuracy = trainer.step(data.x_train[rows], data.y_train[rows], rate)
            history.append((loss, accuracy, rate, 1e3 * (time.perf_counter() - start)))
            return loss

        def begin() -> None:
            trainer.reset()
            history.clear()

        def check(loss: Any) -> bool:
            trainer.require_agreement()
            return bool(np.isfinite(loss))

        def summarize(tally: dict[str, float], steps: int) -> Summary:
            if not self.epochs:
                return Summary(_means(history[:steps]))
            epochs = [_means(history[n : n + per_epoch]) for n in range(0, steps, per_epoch)]
            table: Table = [{"epoch": n + 1, **epoch} for n, epoch in enumerate(epochs)]
            tested = {"test_accuracy": trainer.accuracy(data.x_test, data.y_test)}
            whole = {"step_ms": _means(history)["step_ms"]}
            return Summary(epochs[-1] | whole | tested, {"epochs": table})

        return BuiltinStep(
            run,
            items=self.batch,
            flops=_FLOPS_AN_IMAGE * self.batch,
            traffic=4 * 6 * _PARAMETERS + 28 * 28 * self.batch,  # weights and Adam's two moments
            check=check,
            steps=self.epochs * per_epoch if self.epochs else None,
            begin=begin,
            tally=world.tally,
            summarize=summarize,
        )

    def _digits(self, seed: int) -> "Digits":
        from expt.workloads.mnist import digits

        if self.data == "synthetic":
            return digits.synthetic(seed)
        return digits.read(
            digits.mnist_path() if self.data == "mnist" else Path(self.data).expanduser()
        )


def _means(steps: list[tuple[float, ...]]) -> dict[str, float]:
    return dict(zip(_HISTORY, map(statistics.fmean, zip(*steps, strict=True)), strict=True))


WORKLOAD = Mnist
