"""Bringing MLflow up to date with a sweep's folder. Doing it twice changes nothing."""

import contextlib
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.hardware.topology import grouped
from expt.report import webpage
from expt.report.blocks import Picture
from expt.report.words import count
from expt.store import explanations
from expt.store.folder import SweepStore
from expt.tracking import artifacts, client, content, descriptions, locations, pages, retries
from expt.tracking.address import Store
from expt.tracking.content import Run
from expt.tracking.pages import View

_SWEEP, _KEY, _DIGEST = "expt.sweep", "expt.trial", "expt.digest"
_SOURCE = "mlflow.source.name"
_MOST_EXPERIMENTS = 50
_SWEEPS_FILTER = f"tags.`{_KEY}` = '{content.SWEEP_KEY}'"
_TRANSIENT_TAGS = (
    *("error", "cause", "finding", "findings", "tied_with_best"),
    *("use", "result", "ratio", "outcome"),
)
"""The tags, up to a dot, that later launches can make untrue, and that are then deleted."""


@dataclass(frozen=True)
class Synced:
    """Where a sweep is in a store. Databricks has a UI of its own, and gets no views."""

    experiment: str
    """The id of the experiment that has the sweep's own run."""
    trials: Sequence[View] = ()
    """A table for each ranking."""
    sweeps: View | None = None
    """The table of the store's sweeps."""


def sync(
    folder: SweepStore, result: SweepResult, store: Store, pictures: Callable[[], Sequence[Picture]]
) -> Synced:
    """Write a sweep's runs and views and return where they are, or raise TrackingError.

    `pictures` is called only if a run is out of date.
    """
    explained = explanations.load(folder)
    parent = content.sweep_run(result, explained)
    children = content.trial_runs(result)
    runs = [parent, *(run for run, _ in children)]
    names = {run.experiment: _experiment_name(store, run.experiment) for run in runs}
    with client.connect(store) as mlflow:
        writer = _RunWriter(mlflow, store, result.sweep.id, names)
        parent_id = writer.find_or_create(parent, {})
        synced, links = Synced(writer.experiment_id(parent)), ""
        if not store.is_databricks:
            views = _trials_views(writer, result.sweep.id, children)
            writer.save(views)
            sweeps = writer.link_experiments(synced.experiment)
            report = pages.run_link(synced.experiment, parent_id, webpage.NAME)
            links = descriptions.links(views, sweeps, report)
            synced = replace(synced, trials=views, sweeps=sweeps)
        for run, one in children:
            writer.find_or_create(run, {"mlflow.parentRunId": parent_id})
            linked, digest = _with_links(run, links), content.digest(run)
            if writer.has_launches_of(run) and not artifacts.copies_charts(folder):
                writer.update_standing(linked, digest, one)
            else:
                files = partial(artifacts.write_trial, result=one, folder=folder)
                writer.update(linked, digest, files, pictures)
        files = partial(artifacts.write_sweep, result=result, folder=folder, explained=explained)
        writer.update(_with_links(parent, links), content.digest(*runs), files, pictures)
    return synced


def _with_links(run: Run, links: str) -> Run:
    """Return the run with a line of links above its description, and a count of its warnings.

    MLflow folds a description after a few lines, and only the first two take a click.
    """
    first, *rest = run.description
    alert = f" · **{count(run.warnings, 'warning')} below**" if run.warnings else ""
    return replace(run, description=(f"{links}{alert}  \n{first}", *rest)) if links else run


def _trials_views(
    writer: "_RunWriter", sweep: str, children: list[tuple[Run, TrialResult]]
) -> list[View]:
    """Return a view for each ranking, or several if its runs are in several experiments."""
    views = []
    for same in grouped(children, lambda pair: (pair[0].tags[content.RANKING], pair[0].experiment)):
        run, number = same[0][0], same[0][0].tags[content.RANKING]
        condition = trials_filter(sweep, number)
        views.append(pages.trials_view(writer.experiment_id(run), sweep, number, condition, same))
    return views


def trials_filter(sweep: str, ranking: str = "1") -> str:
    """MLflow's search filter for the trials of one of a sweep's rankings."""
    return f"{_sweep_filter(sweep)} and tags.`{content.RANKING}` = '{ranking}'"


def _sweep_filter(sweep: str) -> str:
    """Return the filter for expt's runs of a sweep, without those that its programs logged."""
    return f"tags.`{_SWEEP}` = '{sweep}' and tags.`{_SOURCE}` = 'expt'"


def _experiment_name(store: Store, name: str) -> str:
    """The experiment's name in this store. Databricks takes only a path in its workspace.

    A sweep's `tracking.experiment` is frozen, so a variable can supply the path afterwards.
    """
    if not store.is_databricks or name.startswith("/"):
        return name
    given = os.environ.get("MLFLOW_EXPERIMENT_NAME", "")
    if given.startswith("/"):
        return given
    path = f"/Users/YOUR_LOGIN/{name}"
    raise client.TrackingError(
        store,
        f"Databricks needs a workspace path as the experiment's name, and {name!r} is not one. "
        f"Export MLFLOW_EXPERIMENT_NAME={path} for this sweep, "
        f"or set tracking.experiment={path} in a new one.",
    )


class _RunWriter:
    """Creates and updates the runs of one sweep."""

    def __init__(self, mlflow: Any, store: Store, sweep: str, names: dict[str, str]) -> None:
        """`names` maps each `Run.experiment` to its name in the store."""
        self._mlflow, self._store, self._sweep = mlflow, store, sweep
        self._experiments = {
            ours: retries.call(self._experiment, name) for ours, name in names.items()
        }
        self._stored = {run.data.tags.get(_KEY): run for run in self._search(_sweep_filter(sweep))}

    def experiment_id(self, run: Run) -> str:
        return str(self._experiments[run.experiment].experiment_id)

    def find_or_create(self, run: Run, tags: dict[str, str]) -> str:
        """Return the run's id in the store."""
        if run.key not in self._stored:
            self._stored[run.key] = self._create(run, tags)
        return str(self._stored[run.key].info.run_id)

    def save(self, views: Sequence[View]) -> None:
        """Write the views that their experiments lack, or have in another form."""
        tags = {str(found.experiment_id): found.tags for found in self._experiments.values()}
        for view in views:
            if tags[view.experiment].get(view.tag) != view.state:
                retries.call(self._mlflow.set_experiment_tag, view.experiment, view.tag, view.state)

    def link_experiments(self, own: str) -> View:
        """Give the experiments that hold sweeps the table of them all, and a description that
        links to it. Return that table. MLflow reads it from whichever experiment comes first."""
        from mlflow.exceptions import MlflowException

        ours = [str(found.experiment_id) for found in self._experiments.values()]
        self.save([pages.sweeps_view(one, _SWEEPS_FILTER, ()) for one in ours])
        found = retries.call(
            self._mlflow.search_experiments,
            max_results=_MOST_EXPERIMENTS,
            filter_string=f"tags.`{pages.SWEEPS_TAG}` LIKE '%'",
            order_by=["creation_time DESC"],
        )
        tags = {str(experiment.experiment_id): experiment.tags for experiment in found}
        for experiment, stored in tags.items():
            view = pages.sweeps_view(experiment, _SWEEPS_FILTER, tags)
            trials = pages.saved_trials_views(experiment, stored.items())
            text = descriptions.of_experiment(view, trials, stored.get(descriptions.TAG))
            for tag, value in (view.tag, view.state), (descriptions.TAG, text):
                with contextlib.suppress(MlflowException):  # another user's may be read-only
                    if stored.get(tag) != value:
                        retries.call(self._mlflow.set_experiment_tag, experiment, tag, value)
        return pages.sweeps_view(own, _SWEEPS_FILTER, tags)

    def has_launches_of(self, run: Run) -> bool:
        """Return whether a run was written whole since its last launch, under its present name."""
        info, data = self._stored[run.key].info, self._stored[run.key].data
        return (
            _DIGEST in data.tags
            and (info.run_name, info.status) == (run.name, run.status)
            and info.end_time == int(run.ended * 1e3)
            and run.params.keys() <= data.params.keys()
            and {name for name, _, _ in run.metrics} <= data.metrics.keys()
        )

    def update_standing(self, run: Run, digest: str, result: TrialResult) -> None:
        """Write only a run's tags and `trial.json`: all that other trials can change."""
        from mlflow.entities import RunTag

        if self._needs_no_write(run, digest):
            return
        info = self._stored[run.key].info
        if (folder := locations.folder_of(info.artifact_uri)) and folder.is_dir():
            artifacts.write_standing(folder, result)  # an upload would read the whole run again
        else:
            self._upload(info.run_id, partial(artifacts.write_standing, result=result))
        self._delete_untrue_tags(run)
        tags = [*self._changed_tags(run), RunTag(_DIGEST, digest)]
        retries.call(self._mlflow.log_batch, info.run_id, [], [], tags)

    def update(
        self,
        run: Run,
        digest: str,
        write_files: Callable[..., None],
        pictures: Callable[[], Sequence[Picture]],
    ) -> None:
        """Write all that a run holds, unless it already has this digest or was deleted."""
        from mlflow.entities import Metric, Param

        mlflow, stored = self._mlflow, self._stored[run.key]
        if self._needs_no_write(run, digest):
            # The link to all sweeps changes with each new experiment.
            tags = [tag for tag in self._changed_tags(run) if tag.key == descriptions.TAG]
            if tags and run.key == content.SWEEP_KEY and stored.info.lifecycle_stage == "active":
                retries.call(mlflow.log_batch, stored.info.run_id, [], [], tags)
            return
        run_id, ended = stored.info.run_id, int(run.ended * 1e3)
        params = [Param(k, v) for k, v in run.params.items() if k not in stored.data.params]
        metrics = [Metric(name, v, ended, step) for name, v, step in self._new_metrics(stored, run)]
        retries.call(mlflow.log_batch, run_id, metrics, params, self._changed_tags(run))
        self._delete_untrue_tags(run)
        is_new = _DIGEST not in stored.data.tags
        if is_new and locations.needs_own_folder(self._store, self._experiments[run.experiment]):
            locations.use_own_folder(self._store, run_id)
        self._upload(run_id, partial(write_files, pictures=pictures()))
        retries.call(mlflow.set_terminated, run_id, run.status, ended)
        # The digest comes last, as it says that all the rest is there.
        retries.call(mlflow.set_tag, run_id, _DIGEST, digest)

    def _needs_no_write(self, run: Run, digest: str) -> bool:
        stored = self._stored[run.key]
        is_deleted = stored.info.lifecycle_stage != "active"
        return bool(is_deleted or stored.data.tags.get(_DIGEST) == digest)

    def _changed_tags(self, run: Run) -> list[Any]:
        from mlflow.entities import RunTag

        stored = self._stored[run.key].data.tags
        description = descriptions.merged(run.description, stored.get(descriptions.TAG, ""))
        tags = run.tags | {descriptions.TAG: description}
        if run.tags.keys() & {
            content.EXTENDED,
            content.FULL_NAME,
        }:  # its keys or its row may change
            tags["mlflow.runName"] = run.name
        return [RunTag(name, value) for name, value in tags.items() if stored.get(name) != value]

    def _delete_untrue_tags(self, run: Run) -> None:
        stored = self._stored[run.key]
        for name in stored.data.tags.keys() - run.tags.keys():
            if name.partition(".")[0] in _TRANSIENT_TAGS:
                retries.call(self._mlflow.delete_tag, stored.info.run_id, name)

    def _experiment(self, name: str) -> Any:
        found = self._mlflow.get_experiment_by_name(name)
        if not found:
            locations.create_experiment(self._mlflow, self._store, name)
            return self._mlflow.get_experiment_by_name(name)
        if found.lifecycle_stage != "active":
            raise ValueError(
                f"its experiment {name!r} was deleted, which keeps the name taken. Restore it with "
                f"`mlflow experiments restore -x {found.experiment_id}`, or sync to another --uri"
            )
        return found

    def _search(self, condition: str) -> Iterator[Any]:
        """The stored runs that match, deleted ones included."""
        from mlflow.entities import ViewType

        ids = list({experiment.experiment_id for experiment in self._experiments.values()})
        token = None
        while True:
            page = retries.call(
                self._mlflow.search_runs, ids, condition, ViewType.ALL, page_token=token
            )
            yield from page
            if not (token := page.token):
                return

    def _create(self, run: Run, tags: dict[str, str]) -> Any:
        tags = tags | {_SWEEP: self._sweep, _KEY: run.key, _SOURCE: "expt"}
        same_run = f"{_sweep_filter(self._sweep)} and tags.`{_KEY}` = '{run.key}'"
        was_sent = False

        def attempt() -> Any:
            nonlocal was_sent
            # An attempt that was answered with 503 may have created the run all the same.
            if was_sent and (found := next(self._search(same_run), None)):
                return found
            was_sent = True
            started = int(run.started * 1e3)
            return self._mlflow.create_run(self.experiment_id(run), started, tags, run.name)

        return retries.call(attempt)

    def _upload(self, run_id: str, write_files: Callable[[Path], None]) -> None:
        """Send one file at a time, so that a rate limit repeats that file and not all of them."""
        with tempfile.TemporaryDirectory() as name:
            write_files(staging := Path(name))
            for file in sorted(path for path in staging.rglob("*") if path.is_file()):
                folder = None if file.parent == staging else str(file.parent.relative_to(staging))
                retries.call(self._mlflow.log_artifact, run_id, str(file), folder)

    def _new_metrics(self, stored: Any, run: Run) -> list[tuple[str, float, int]]:
        """The points that no earlier sync wrote. MLflow can only append to a metric."""
        written = {
            (point.key, point.value, point.step)
            for name in stored.data.metrics.keys() & {name for name, _, _ in run.metrics}
            for point in retries.call(self._mlflow.get_metric_history, stored.info.run_id, name)
        }
        return [point for point in run.metrics if point not in written]
