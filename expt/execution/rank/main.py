"""A rank of a workload that expt times itself. A cold one runs this module with `python -m`."""

import contextlib
import math
import os
import socket
import sys
import traceback
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from expt import collectors, frameworks, redaction
from expt.config import schema
from expt.errors import BadInput, FailureKind, LaunchError
from expt.execution.messages import SPEC_VARIABLE, Channel, Failed, Measured, RankSpec
from expt.execution.rank import offer, profiling, timing
from expt.execution.rank.pacer import Pacer
from expt.execution.rank.program import subject_of
from expt.execution.rank.step_loop import StepLoop
from expt.frameworks.base import Framework
from expt.hardware import proc
from expt.hook._expt_hook import remote
from expt.hook._expt_hook.core import statements
from expt.notes import Note
from expt.step import Context
from expt.workloads.base import DTYPES, BuiltinStep, Workload


def run(channel: Channel, spec: RankSpec, inherited_pages: Counter[int] | None = None) -> NoReturn:
    # A process that the user's code forks must not keep the connection open past the supervisor.
    channel.socket.set_inheritable(False)
    os.register_at_fork(after_in_child=channel.socket.close)
    config, code = schema.from_tree(spec.config), 1
    try:
        remote.install()  # a warm rank has not run the hook's `sitecustomize`
        channel.send(_measure(channel, spec, config, inherited_pages or Counter()))
        if "mpi4py.MPI" in sys.modules:
            sys.modules["mpi4py.MPI"].Finalize()
        code = 0
    except BaseException as error:
        traceback.print_exc()
        with contextlib.suppress(OSError):
            channel.send(_failed(error, frameworks.for_trial(config)))
    finally:
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(code)


def _failed(error: BaseException, framework: Framework) -> Failed:
    text = redaction.redact(" ".join(str(error).split()), redaction.known(os.environ))
    if isinstance(error, LaunchError | BadInput):
        return Failed(error.kind if isinstance(error, LaunchError) else FailureKind.EXCEPTION, text)
    cause = f"{type(error).__name__}: {text[:400]}"
    if isinstance(error, MemoryError) or framework.is_out_of_memory(error):
        return Failed(FailureKind.OUT_OF_MEMORY, f"ran out of memory: {cause}")
    return Failed(FailureKind.EXCEPTION, cause)


def _measure(
    channel: Channel, spec: RankSpec, config: schema.Config, inherited_pages: Counter[int]
) -> Measured:
    plan, framework, context = spec.plan, frameworks.for_trial(config), _context(config, spec)
    notes: tuple[Note, ...] = ()
    if context.gpus and config.shares_out_gpus:
        # As in the user's own program, it takes the GPUs that it can.
        context = replace(context, gpus=min(context.gpus, framework.usable_gpus(config)))
        if not context.gpus:
            text = f"This build of {framework.name} can use no GPU, so it ran on the CPU."
            notes = (Note("no_gpu_in_build", text),)
    own_gpus = [plan.visible_gpus.index(gpu) for gpu in plan.gpus[: context.gpus]]
    sees_others = own_gpus and plan.visible_gpus != plan.gpus
    framework.configure(config, context, own_gpus if sees_others else None)
    statements.run_on_import(config.statements())
    world = _connect_mpi(context) if config.workload.needs_mpi(spec.world_size) else None
    subject = replace(
        subject_of(spec, config),
        older_threads=set(proc.thread_ids(os.getpid())),
        inherited_pages=inherited_pages,
    )
    files = offer.open_files() if spec.may_take_turns and config.workload.OWN_CODE else None
    step = _build_step(config, context, framework)
    if spec.trace:  # a profile needs a few seconds of a training run, not all of it
        step = replace(step, steps=None)

    profiler = profiling.RankProfiler(framework, Path(spec.trace)) if spec.trace else None
    loop = StepLoop(step, config.measure, spec.world_size > 1, world, profiler)
    pacer = Pacer(loop, channel, lambda: collectors.Observer(subject), bool(spec.trace))
    if spec.may_take_turns:
        pacer.offer = lambda: offer.describe(loop, spec, files, inherited_pages.total())
    for _ in pacer.run():
        loop.idle(channel.is_readable)
    assert pacer.observer
    seen = replace(pacer.observer.observation(), **framework.describe(context) | step.observed)
    seen = replace(seen, knobs=statements.read_back(config.expressions()))
    if spec.trace:
        profiling.store_profile(loop.traced_steps(), framework, Path(spec.trace))
    reading = loop.finish()
    if context.gpus and not step.clock:
        notes += timing.wait_notes(framework.synchronize, loop.timed, loop.now)
    return Measured(replace(reading, notes=reading.notes + notes), seen)


def _connect_mpi(context: Context) -> Any:
    from expt.workloads import mpi

    module = mpi.connect(context)
    mpi.unname_shared_memory(module)
    return module.COMM_WORLD


def _context(config: schema.Config, spec: RankSpec) -> Context:
    cpus = len(os.sched_getaffinity(0))
    return Context(
        rank=spec.plan.rank,
        world_size=spec.world_size,
        cpus=cpus,
        threads=config.threading.intra_op or cpus,
        gpus=len(spec.plan.gpus),
        precision=config.precision.name,
        dtype=DTYPES[config.precision.name],
        xla=config.precision.xla,
        seed=config.measure.seed,
        vars=config.vars,
        inter_op=config.threading.inter_op,
        intra_op=config.threading.intra_op,
        bound=spec.plan.bound,
    )


def _build_step(config: schema.Config, context: Context, framework: Framework) -> BuiltinStep:
    """The workload's step, which returns only once the devices have finished."""
    assert isinstance(config.workload, Workload)
    built = config.workload.build(context)
    step = built if isinstance(built, BuiltinStep) else BuiltinStep(**vars(built))
    step = replace(step, run=framework.waiting(step.run))
    if not 0 <= step.items < math.inf:
        raise LaunchError(f"a step cannot be worth {step.items} items")

    def run_and_wait() -> Any:
        result = step.run()
        framework.synchronize()
        return result

    return replace(step, run=run_and_wait) if context.gpus else step


if __name__ == "__main__":
    run(
        Channel(socket.socket(fileno=int(sys.argv.pop()))),
        msgspec.json.decode(os.environ.pop(SPEC_VARIABLE), type=RankSpec),
    )
