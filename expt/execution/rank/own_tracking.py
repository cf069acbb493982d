"""What becomes of a program's own tracking and uploads: a rehearsal's are discarded, and MLflow
runs that are really made stay apart from expt's, and easy to find."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from expt.hook._expt_hook import remote
from expt.rehearsal.settings import INJECTED_FOLDER

# MLflow adds the tags in this variable to each run that `mlflow.start_run` or autologging starts.
_TAGS = "MLFLOW_RUN_CONTEXT"
# With this one, every launch would log into the one run that expt itself was started under.
_ACTIVE_RUN = "MLFLOW_RUN_ID"


def applied(
    environment: Mapping[str, str], tags: Mapping[str, str], given: Mapping[str, str]
) -> dict[str, str]:
    """A rank's environment with `tags` added. A run that the trial names in `given` stays."""
    own: dict[str, str] = {}
    with contextlib.suppress(ValueError, TypeError):
        own = dict(json.loads(environment.get(_TAGS, "{}")))
    kept = {name: v for name, v in environment.items() if name != _ACTIVE_RUN or name in given}
    return kept | {_TAGS: json.dumps(own | dict(tags))}


def of_rehearsal(
    environment: Mapping[str, str], scratch: Path, writable: Iterable[str], directory: str
) -> dict[str, str]:
    """A rank's environment under which it publishes nothing but to the URLs in `writable`.

    What is discarded lies in `scratch`. Relative paths are taken from `directory`.
    """
    inherited = environment.get("PYTHONPATH", "")
    is_injected = inherited.split(os.pathsep)[0] == str(INJECTED_FOLDER)
    path = [inherited] if is_injected else filter(None, [str(INJECTED_FOLDER), inherited])
    entries = [
        x if "://" in x else os.path.join(directory, os.path.expanduser(x)) for x in writable
    ]
    return {
        **environment,
        "PYTHONPATH": os.pathsep.join(path),
        remote.VARIABLE: json.dumps({"scratch": str(scratch), "writable": entries}),
    }
