"""The report as JSON. docs/reference.md lists the fields; they are a contract."""

import json
from collections.abc import Sequence
from typing import Any

import msgspec

from expt import cpulist
from expt.analysis import affinity
from expt.analysis.decision import effects
from expt.analysis.findings.evidence import Finding
from expt.analysis.summary.results import SweepResult
from expt.analysis.summary.trial import TrialResult
from expt.analysis.summary.tuning import Tuning
from expt.config.schema import to_tree
from expt.notes import Note
from expt.report import answer
from expt.store.explanations import Explanation
from expt.store.records import LaunchRecord, RankRecord

FORMAT = 1


def dumps(value: Any) -> str:
    return json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=1)


def report(result: SweepResult, explanations: Sequence[Explanation] = ()) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "conclusion": conclusion(result, explanations),
        "sweep": result.sweep.id,
        "command": result.sweep.command,
        "environment": result.environment(),
        **_notes(result.notes),
        "effects": effects.find(result),
        "tuning": _tuning(result.tuning) if result.tuning else None,
        "explanations": list(map(explanation, explanations)),
        "trials": [trial(one) for one in result.trials],
        "runs": runs(result),
        "scaling": result.scaling,
    }


def runs(result: SweepResult) -> list[dict[str, Any]]:
    return [vars(run) | {"findings": list(map(_finding, run.findings))} for run in result.runs]


def _finding(f: Finding) -> dict[str, Any]:
    return {"code": f.code, "message": f.message, "try": f.advice, "evidence": f.evidence}


def conclusion(result: SweepResult, explanations: Sequence[Explanation] = ()) -> dict[str, Any]:
    opening = answer.build(result, explanations)
    lead, *others = map(_statement, opening.statements)
    return lead | {"warnings": opening.warnings, "others": others}


def explanation(found: Explanation) -> dict[str, Any]:
    return msgspec.structs.asdict(found) | _notes(found.notes)


def _notes(notes: Sequence[Note]) -> dict[str, list[str]]:
    return {"notes": list(map(str, notes)), "note_codes": [note.code for note in notes]}


def _statement(statement: answer.Statement) -> dict[str, Any]:
    facts = statement.facts
    return {
        "sentence": statement.sentence,
        "outcome": facts.outcome,
        "use": facts.use and facts.use.trial.name,
        "best": facts.best and facts.best.trial.name,
        "baseline": facts.baseline.trial.name,
        "gain": facts.gain,
        "interval": facts.interval,
        "reason": statement.reason,
        "command": statement.command,
    }


def trial(result: TrialResult) -> dict[str, Any]:
    return {
        "name": result.trial.name,
        "status": result.status,
        "error": result.error,
        "config": to_tree(result.trial.config),
        "varied": result.trial.varied,
        "resolved": result.resolved,
        "framework": result.framework,
        "unit": result.unit,
        "throughput": result.throughput,
        "interval": result.interval,
        "samples_per_step": result.samples_per_step,
        "samples_from": result.samples_from,
        "job": result.job,
        "training_check": result.training_check,
        "ratio_to_best": result.ratio_to_best,
        "ratio_interval": result.ratio_interval,
        "tied_with_best": result.tied_with_best,
        "undecided": result.undecided,
        "over_latency_limit": result.over_latency_limit,
        "over_memory_limit": result.over_memory_limit,
        "affinity_verdict": result.verdict,
        "metrics": _with_nulls(result.metrics),
        "bandwidth_missing": result.bandwidth_missing,
        "tables": result.tables,
        "findings": list(map(_finding, result.findings)),
        **_notes(result.notes),
        "launches": [_launch(launch) for launch in result.every_launch],
    }


def _with_nulls(metrics: dict[str, float]) -> dict[str, float | None]:
    """Return the metrics, with None for each standard one that was not measured."""
    names = ("step_ms_median", "step_ms_p95", "step_ms_p99", "read_gb_per_s", "write_gb_per_s")
    return dict.fromkeys(names) | metrics


def _launch(launch: LaunchRecord) -> dict[str, Any]:
    return {
        "id": launch.id,
        "repeat": launch.key.repeat,
        "phase": launch.key.phase,
        "status": launch.status,
        "throughput": launch.throughput,
        "rounding": launch.rounding,
        "error": launch.error,
        "start": launch.start,
        "started": launch.started,
        "seconds": launch.seconds,
        "interleaving": launch.interleaving,
        "job": launch.job,
        "metrics": launch.metrics,
        "discarded_writes": launch.discarded_writes,
        "ranks": [_rank(rank) for rank in launch.ranks],
    }


def _rank(rank: RankRecord) -> dict[str, Any]:
    observed, observed_cpus, observed_nodes = None, None, None
    if seen := rank.observation:
        observed = msgspec.to_builtins(seen) | {
            "threads": len(seen.threads),
            "working_threads": seen.working_threads,
            "cores_used": seen.cores_used,
        }
        observed_cpus = seen.cpus or None
        observed_nodes = cpulist.render(seen.bytes_by_node) or None
    return {
        "rank": rank.rank,
        "host": rank.host,
        "cpus": rank.cpus,
        "observed_cpus": observed_cpus,
        "memory_nodes": rank.memory_nodes,
        "observed_memory_nodes": observed_nodes,
        "memory_binding_error": rank.memory_binding_error,
        "gpus": [gpu.id for gpu in rank.gpus],
        "verdict": affinity.verdict(rank),
        "throughput": rank.throughput,
        "steps": rank.steps,
        "metrics": rank.metrics,
        "observed": observed,
    }


def _tuning(tuning: Tuning) -> dict[str, Any]:
    return {
        "space": tuning.space,
        "dropped": tuning.dropped,
        "tried": tuning.tried,
        "budget": tuning.budget,
        "chosen": tuning.chosen and tuning.chosen.trial.name,
        "stock": tuning.stock.trial.name,
        "winner": tuning.winner and tuning.winner.trial.name,
        "gain": tuning.gain,
        "interval": tuning.interval,
        "beats_stock": tuning.beats_stock,
        "undecided": tuning.is_undecided,
        "lead": tuning.lead,
        "contributions": tuning.contributions,
    }
