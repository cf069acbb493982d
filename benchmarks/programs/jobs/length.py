"""How many times its usual length a job here runs."""

import os

TIMES = int(os.environ.get("LENGTH", "1"))
