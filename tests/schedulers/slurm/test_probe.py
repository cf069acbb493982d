"""The probe of a job's nodes, with a shell in place of srun."""

import os

import pytest

from expt.execution import network
from expt.execution.allocation import Starter
from expt.hardware.machine import this_machine
from expt.schedulers.slurm import probe


def collect(script, nodes):
    srun = Starter(["sh", "-c", script, "sh"], (), dict(os.environ))
    return probe.collect(srun, network.LOOPBACK, (), nodes)


def test_each_node_answers_with_its_machine():
    answers = collect('SLURM_PROCID=1 "$@" && SLURM_PROCID=0 "$@"', 2)
    assert [answer.machine.host for answer in answers] == [this_machine().host] * 2


def test_a_node_that_does_not_answer_fails_the_probe_with_what_srun_said():
    with pytest.raises(probe.ProbeFailed, match="node 1 is down"):
        collect('SLURM_PROCID=0 "$@"; echo node 1 is down', 2)
