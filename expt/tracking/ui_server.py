"""The process behind `expt ui`. MLflow's application runs inside it, and has no port of its own."""

import logging
import os
import sys
from pathlib import Path

from expt.tracking import ui_page
from expt.tracking.ui_access import OwnerOnly

STORE_VARIABLE = "EXPT_UI_STORE"
TOKEN_VARIABLE = "EXPT_UI_TOKEN"
READY = b"ready\n"
"""The last line of its standard output."""


def main(listener: int, artifacts: str) -> None:
    from mlflow import server
    from mlflow.server import handlers
    from werkzeug.serving import make_server

    store, token = os.environ.pop(STORE_VARIABLE), os.environ.pop(TOKEN_VARIABLE)
    os.environ[server.BACKEND_STORE_URI_ENV_VAR] = store
    os.environ[server.REGISTRY_STORE_URI_ENV_VAR] = store
    os.environ[server.ARTIFACT_ROOT_ENV_VAR] = "mlflow-artifacts:/"
    os.environ[server.ARTIFACTS_DESTINATION_ENV_VAR] = artifacts
    os.environ[server.SERVE_ARTIFACTS_ENV_VAR] = "true"
    handlers.initialize_backend_stores(store, store, "mlflow-artifacts:/")
    if (index := Path(server.app.static_folder or "", "index.html")).exists():
        server.app.view_functions["serve"] = lambda: ui_page.with_script(index.read_text())
    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # a request's line can hold the token
    web = make_server("127.0.0.1", 0, OwnerOnly(server.app, token), threaded=True, fd=listener)
    os.write(1, READY)
    os.dup2(2, 1)
    web.serve_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
