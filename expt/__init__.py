"""How should this TensorFlow job be laid out on this machine or cluster, and why?"""

from expt.step import Context, Step

__all__ = ["Context", "Step"]
__version__ = "0.1.0"
