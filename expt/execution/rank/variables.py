"""The environment of a sweep's rank."""

import os
from collections.abc import Mapping, Sequence

import msgspec

from expt.config import deferred
from expt.execution.messages import RankSpec
from expt.execution.rank import own_tracking
from expt.placement import environment
from expt.sandbox.confinement import Confinement
from expt.workloads.programs import Program


def resolved(spec: RankSpec) -> RankSpec:
    """Return `spec` with its secrets and `${launch.*}` filled in."""
    parts = spec.config, spec.variables, msgspec.to_builtins(spec.program)
    config, variables, program = deferred.filled(parts, spec.launch, os.environ)
    program = program and msgspec.convert(program, Program)
    return msgspec.structs.replace(spec, config=config, variables=variables, program=program)


def of_rank(spec: RankSpec, defaults: Mapping[str, str]) -> dict[str, str]:
    """Return this process's variables with the trial's settings and the launch's MLflow tags."""
    variables = environment.applied(os.environ, {**defaults, **spec.variables})
    return own_tracking.applied(variables, spec.tags, spec.variables)


def confined(
    variables: Mapping[str, str], spec: RankSpec, confinement: Confinement, writable: Sequence[str]
) -> dict[str, str]:
    """Return a rehearsal's variables. It really writes only to `writable` and to expt's folders."""
    assert spec.scratch
    variables = own_tracking.of_rehearsal(variables, spec.scratch.direct, writable, spec.directory)
    own = [spec.launch["dir"], *map(os.path.dirname, filter(None, [spec.log, spec.trace]))]
    return confinement.environment(variables, spec.directory, [*own, *writable])
