"""`python -m expt`."""

import os
import sys

# `python -m` puts the working directory first on the path, where a user's `random.py` or
# `mlflow/` would stand in for the real one.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]

from expt.cli.main import script

script()
