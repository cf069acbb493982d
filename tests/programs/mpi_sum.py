"""Prints the sum of rank + 1 over the world. With an argument, that rank crashes first."""

import os
import signal
import sys

import numpy as np
from mpi4py import MPI

world, total = MPI.COMM_WORLD, np.zeros(1)
assert world.rank == int(os.environ["EXPT_RANK"])
if sys.argv[1:] == [str(world.rank)]:
    os.kill(os.getpid(), signal.SIGBUS)
world.Allreduce(np.array([world.rank + 1.0]), total)
if world.rank == 0:
    print("sum:", total[0])
