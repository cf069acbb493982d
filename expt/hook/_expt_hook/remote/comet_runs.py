"""Makes every Comet experiment an offline or a disabled one that can still download artifacts."""

from __future__ import annotations

import importlib
from typing import Any

from . import rules


def patch(comet: Any) -> None:
    def is_discarded() -> bool:
        if rules.is_writable(comet.config.get_backend_address(comet.get_config())):
            return False
        rules.discarded("Comet experiments")
        return True

    def start(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args, **({**kwargs, "online": False} if is_discarded() else kwargs))

    def create(original: Any, self: Any, *args: Any, **kwargs: Any) -> None:
        """The class that the program chose cannot become an offline one, so it is disabled."""
        original(self, *args, **({**kwargs, "disabled": True} if is_discarded() else kwargs))

    def offline_folder(original: Any, self: Any, folder: str | None) -> Any:
        return original(self, rules.scratch("comet") if is_discarded() else folder)

    def get_artifact(
        experiment: Any, artifact_name: str, workspace: Any = None, version_or_alias: Any = None
    ) -> Any:
        """Fetch an artifact without the experiment's key, so the server records no use."""
        artifacts = importlib.import_module("comet_ml.artifacts")
        parsed = artifacts.parse_artifact_name(artifact_name)
        wanted = {
            "name": parsed.name,
            "workspace": workspace or parsed.workspace or experiment.workspace,
            "version_or_alias": version_or_alias or parsed.version_or_alias,
        }
        client = comet.API(api_key=experiment.api_key)._client
        return artifacts.get_artifact(client, wanted, None, experiment._summary, experiment.config)

    def log_artifact(experiment: Any, artifact: Any) -> Any:
        return artifact

    def if_discarded(stand_in: Any) -> Any:
        return lambda real, *args, **kwargs: (stand_in if is_discarded() else real)(*args, **kwargs)

    rules.around(comet, "start", start)
    rules.around(comet.Experiment, "__init__", create)
    rules.around(comet.OfflineExperiment, "_get_offline_data_dir_path", offline_folder)
    for kind in (comet.Experiment, comet.OfflineExperiment):
        rules.around(kind, "get_artifact", if_discarded(get_artifact))
        rules.around(kind, "log_artifact", if_discarded(log_artifact))
