"""Made-up sweeps to sync, which need no launches."""

from dataclasses import replace

from expt.analysis.profile import breakdown
from expt.report.explanation import sentence
from expt.store import explanations, profiles
from expt.store.explanations import ExplainedTrial, Explanation
from expt.store.folder import SweepStore
from expt.tracking import address, sync
from tests.support import launch_of, result_of, trials_of


def store_made_up(outputs, name, arguments, throughputs, ranks=None):
    """Write a finished sweep. `throughputs(trial)` is as for `result_of`; so is `ranks(trial)`."""
    trials = trials_of(*arguments)
    made = result_of(trials, lambda trial: [])
    store = SweepStore.create(outputs, replace(made.sweep, id=name, command=tuple(arguments)))
    store.add_machine("1", made.machines["1", "n1"])
    for trial in trials:
        for repeat, value in enumerate(throughputs(trial)):
            store.add_launch(launch_of(trial.index, repeat, value, ranks and ranks(trial)))
    return store


def explanation_of(trials, ms_by_index, name="why", **fields):
    """A profile of some trials, in this order. A step has so many ms of MatMul, and 1 of Python."""
    others = dict.fromkeys(profiles.PARTS, 0.0) | {"python": 1.0}
    explained = tuple(
        ExplainedTrial(
            trials[index].name,
            index,
            ms + 1,
            1.0,
            "matmuls/s",
            others | {"compute": ms},
            (profiles.Operation("MatMul", ms, 1),),
            traces=(f"explanations/{name}/profiles/t{index}/rank0",),
        )
        for index, ms in ms_by_index.items()
    )
    more = breakdown.differences(*explained) if len(explained) == 2 else ()
    return Explanation("sweep", name, sentence(explained, more), explained, more, **fields)


def store_explanation(store, ms_by_index, name="why"):
    """Write `explanation_of` into a sweep's folder. A trial's trace holds its name."""
    found = explanation_of(store.sweep.trials, ms_by_index, name)
    launches = SweepStore.create(explanations.folder(store), replace(store.sweep, id=name))
    for trial in found.trials:
        (store.path / trial.traces[0]).mkdir(parents=True)
        (store.path / trial.traces[0] / "n1.xplane.pb").write_text(trial.name)
    explanations.save(launches, found)
    return found


class StoredSweep:
    """A sweep of two trials in its own outputs folder."""

    def __init__(self, outputs, *overrides):
        trials = trials_of("threading=omp1,omp2", "measure.repeats=2", *overrides)
        result = result_of(trials, lambda trial: [5.0, 6.0])
        self.result = replace(result, sweep=replace(result.sweep, id=f"sweep-{outputs.name}"))
        self.outputs, self.folder = outputs, SweepStore.create(outputs, self.result.sweep)

    def sync(self, uri):
        store = address.resolve(self.folder, self.outputs, uri)
        return sync.sync(self.folder, self.result, store, list).experiment

    def runs(self, client):
        ids = [experiment.experiment_id for experiment in client.search_experiments()]
        return client.search_runs(ids, f"tags.`expt.sweep` = '{self.result.sweep.id}'")
