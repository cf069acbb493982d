"""`expt exec --patch`."""

from collections.abc import Callable

from expt.analysis.decision import choosing
from expt.driver import changes, state
from expt.errors import BadInput
from expt.report import patch
from expt.store.folder import SweepStore


def patch_of(store: SweepStore, trial: str, tell: Callable[[str], None]) -> str:
    """Return the edit that gives a script a trial's settings. Raises BadInput if it has changed."""
    chosen = choosing.choose(state.result_of(store), trial)
    choosing.require_measured(chosen)
    if changed := changes.of_files(store):
        raise BadInput(
            f"Since the sweep, {'; '.join(changed)}, so its lines have moved. Run it again."
        )
    # A change hides its own trait, as a fused optimizer does, so the other trials show the place.
    config, traits = chosen.trial.config, dict[str, str]()
    for launch in store.launches():
        is_same = store.sweep.trials[launch.key.trial].config.workload == config.workload
        if is_same and launch.ranks and (seen := launch.ranks[0].observation):
            traits |= seen.traits
    text = "\n".join(patch.lines(config, traits, store.sweep.directory))
    if not text:
        tell(f"{chosen.trial.name} changes nothing inside the script.")
    tell("`expt exec --print` gives the settings outside it, such as threads and the allocator.")
    return text
