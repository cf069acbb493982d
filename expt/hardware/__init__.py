"""Reading the machine: its topology, GPUs, load and counters."""


class Unavailable(Exception):
    """A counter or a GPU cannot be read here. The message says why."""
