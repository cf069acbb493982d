"""`expt --help`."""

from collections.abc import Sequence

from expt.cli.main import OK, VERBS
from expt.config.groups import Groups
from expt.config.schema import GROUPS

_USAGE = """\
expt finds out how a TensorFlow job should be laid out on a machine or cluster, and why.

  expt OVERRIDES [-m] [-- COMMAND ...]            run a sweep
{verbs}

Examples
  expt workload=matmul threading=omp1,omp2 -m
  expt study=process_split launcher=slurm launcher.partition=work
  expt threading=omp1,omp2 +vars.bs=1,2 -m -- python train.py --batch '${{vars.bs}}'
  expt scale workload=script launcher=slurm -- torchrun --nproc-per-node 4 train.py
  expt exec -- python train.py --batch '${{vars.bs}}' --epochs 100

Config groups (group=option; a comma, range() or glob() makes a sweep)
{groups}

Flags
  --cfg job|hydra|all [--resolve] [--package KEY]   print every key, or the sweep's axes
  --config-dir FOLDER     look there too for options and studies
  --json                  print the report as JSON
  --verbose               log what expt is doing, with tracebacks
  -sc install=bash        shell completion: eval "$(expt -sc install=bash)"; also zsh, fish

Exit status: 0 all well; 1 a trial failed or regressed; 2 bad input; 130 interrupted."""


def main(argv: Sequence[str]) -> int:
    print(text(Groups()))
    return OK


def text(groups: Groups) -> str:
    verbs = (f"  {f'expt {verb} {usage}':<48}{does}" for verb, (usage, does) in VERBS.items())
    options = (f"  {group}: {', '.join(groups.options(group))}" for group in (*GROUPS, "study"))
    return _USAGE.format(verbs="\n".join(verbs), groups="\n".join(options))
