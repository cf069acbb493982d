"""expt without its last two steps, pictures and MLflow, which take six seconds a sweep."""

from expt.cli import finishing, main

finishing.track = lambda *_: True
finishing.preload = lambda: None
finishing.drawer = lambda result: list
main.script()
