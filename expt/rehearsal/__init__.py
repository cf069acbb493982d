"""Finds and times the loop of a Python program that knows nothing of expt.

`inject/` goes into the program and reports events. `watcher` receives them, and the other modules,
which are pure, make steps, a warm-up, a window and a result of them.
"""
