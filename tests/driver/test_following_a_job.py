"""When a real job's readings first go to MLflow, on an injected clock."""

import time
from types import SimpleNamespace

import pytest

from expt.driver import following
from expt.store import runs


@pytest.mark.parametrize(
    ("idle_until", "ends_at", "earliest", "latest"),
    [(1000, 1000, 15, 25), (10, 1000, 290, 310), (10, 60, 60, 70)],
    ids=["a core to spare", "only while it starts", "a short job"],
)
def test_mlflow_waits_for_a_spare_core(monkeypatch, idle_until, ends_at, earliest, latest):
    slept, written = [], []

    def is_alive(_=None):
        return sum(slept) < ends_at

    monkeypatch.setattr(time, "sleep", slept.append)
    monkeypatch.setattr(time, "monotonic", lambda: sum(slept))
    monkeypatch.setattr(runs, "is_alive", is_alive)
    monkeypatch.setattr(runs, "read", lambda _: SimpleNamespace(start=None, is_alive=is_alive()))
    monkeypatch.setattr(following, "_idle_seconds", lambda: min(sum(slept), idle_until))
    monkeypatch.setattr(following, "_write", lambda *_: written.append(sum(slept)))
    following.follow(None, None)
    assert earliest <= written[0] <= latest and written[-1] >= ends_at
