import pytest


@pytest.fixture(scope="session")
def runs_in():
    """The runs in a store, by name."""
    from mlflow import MlflowClient

    def runs(uri):
        client = MlflowClient(uri)
        found = client.search_runs([one.experiment_id for one in client.search_experiments()])
        named = {run.info.run_name: run for run in found}
        assert len(named) == len(found), "a run is there twice"
        return client, named

    return runs
