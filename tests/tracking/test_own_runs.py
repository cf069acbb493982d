"""The measured program's own MLflow runs, in the same store and experiment as expt's."""

import pytest

from expt.tracking import sync
from tests.support import PYTHON

PROGRAM = """
import mlflow
mlflow.set_experiment("command")
mlflow.log_metric("loss", 0.5)
"""


@pytest.mark.sites
def test_they_are_tagged_and_stay_apart_from_ours(shell):
    from mlflow import MlflowClient

    uri = f"sqlite:///{shell.path}/shared.db"
    client = MlflowClient(uri)
    experiment = client.create_experiment("command", str(shell.path / "artifacts"))
    enclosing = client.create_run(experiment).info.run_id
    env = {"MLFLOW_TRACKING_URI": uri, "MLFLOW_RUN_ID": enclosing}
    report = shell.json("measure.repeats=1", "--", PYTHON, "-c", PROGRAM, env=env, whole=True)
    sweep, (launch,) = report["sweep"], report["trials"][0]["launches"]

    (own,) = client.search_runs([experiment], f"tags.`expt.launch` = '{launch['id']}'")
    assert (own.data.tags["expt.sweep"], own.data.tags["expt.trial"]) == (sweep, "0")
    assert own.data.metrics == {"loss": 0.5}
    (ours,) = client.search_runs([experiment], sync.trials_filter(sweep))
    assert "throughput" in ours.data.metrics and "loss" not in ours.data.metrics
    assert client.get_run(enclosing).data.metrics == {}
