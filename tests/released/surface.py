"""The public names of whichever expt is on the path, found by using it.

To record a release, run this file in an empty folder with that release installed, and keep what it
prints as `names.txt`. Take a name out only with an upgrade step in the changelog.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

# A shorter window has no figures for the rest of the machine.
BRIEF = ("measure.repeats=2", "measure.seconds=0.45", "measure.warmup=0")
# What lies below these depends on the machine, the noise or the user.
OPEN_ENDED = (
    *("environment", "evidence", "varied", "env", "tables", "bytes_by_node", "readings"),
    *("status.jobs", "notes"),
)
OPTIONAL = re.compile(r"finding\.(?!oversubscribed)|notes|git\.|.*bandwidth_missing")
NEEDS = {
    "command": ("--", "true"),
    "script": ("--", sys.executable, "step.py"),
    "python": ("workload.target=step.py:build",),
    "model": ("workload.path=model",),
}


def expt(*arguments):
    argv = [sys.executable, "-m", "expt", *arguments]
    return subprocess.run(argv, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def as_json(*arguments):
    cut = arguments.index("--") if "--" in arguments else len(arguments)
    done = expt(*arguments[:cut], "--json", *arguments[cut:])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def fields(value, path):
    """Yield the path of every field, and again with its type if it has a value.

    A key's value has no fixed type: it may be a number in one sweep and `auto` in the next.
    """
    yield path
    if isinstance(value, dict) and not path.endswith(OPEN_ENDED):
        for name, inner in value.items():
            yield from fields(inner, f"{path}.{name}")
    elif isinstance(value, list) and not path.endswith(OPEN_ENDED):
        for inner in value:
            yield from fields(inner, f"{path}[]")
    elif value is not None and ".config." not in path and not OPTIONAL.match(path):
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def of_command_line():
    usage = expt("--help").stdout
    shared = usage.partition("\nFlags")[2]
    yield from (f"flag {flag}" for flag in re.findall(r"--[a-z][a-z-]+", shared))
    for verb in dict.fromkeys(re.findall(r"^\s+(?:expt )?([a-z]+) +[A-Z\[]", usage, re.M)):
        done = expt(verb, "--help")
        if done.returncode == 0:
            yield f"verb {verb}"
            own = re.findall(rf"expt {verb} .*", usage)[0] if done.stdout == usage else done.stdout
            yield from (f"flag {verb} {flag}" for flag in re.findall(r"--[a-z][a-z-]+", own))
    for words in (("threading.intra=1",), ("report",), ("outputs=failed", "--", "false")):
        yield f"status {expt(*words).returncode} of {' '.join(words)}"


def of_keys():
    import expt.conf

    conf = Path(expt.conf.__path__[0])
    yield from (f"option {path.parent.name}={path.stem}" for path in conf.glob("*/*.yaml"))
    Path("step.py").write_text("def build():\n    return int\n")
    Path("model").mkdir()
    Path("model/saved_model.pb").touch()
    for name in sorted(path.stem for path in conf.glob("workload/*.yaml")):
        config = as_json("plan", f"workload={name}", *NEEDS.get(name, ()))["trials"][0]["config"]
        for group, keys in config.items():
            owner = f"workload={name} " if group == "workload" else ""
            for key in keys if isinstance(keys, dict) else [""]:
                yield f"key {owner}{group}.{key}".rstrip(".")


def of_results():
    sweep = ("workload=matmul", "threading=omp1,omp16", "placement=shared,compact", *BRIEF)
    report = as_json(*sweep)
    for trial in report["trials"]:  # only this finding is certain
        trial["findings"] = [x for x in trial["findings"] if x["code"] == "oversubscribed"]
    report["effects"] = [dict.fromkeys(effect) for effect in report["effects"]]
    for name in report.get("conclusion") or ():
        report["conclusion"][name] = None
    yield from fields(report, "report")
    yield from (f"column {x}" for x in expt("report", "--csv").stdout.split("\n")[0].split(","))
    yield from fields(as_json("plan", *sweep), "plan")
    yield from fields(as_json("status"), "status")
    yield from fields(as_json("compare", report["sweep"], report["sweep"]), "compare")
    yield from fields(dict.fromkeys(as_json("topology")), "topology")
    tuned = as_json("tune", "outputs=tuned", "tune.budget=0.001", "--", "true")
    yield from fields(dict.fromkeys(tuned["tuning"]), "tuning")


def of_mlflow():
    from mlflow import MlflowClient

    client = MlflowClient("sqlite:///outputs/mlflow.db")
    for run in client.search_runs([client.get_experiment_by_name("matmul").experiment_id]):
        if "threading=omp1" in run.info.run_name.split():
            continue
        kind = "trial" if "mlflow.parentRunId" in run.data.tags else "sweep"
        tags = [tag for tag in run.data.tags if not OPTIONAL.match(tag)]
        artifacts = [file.path for file in client.list_artifacts(run.info.run_id)]
        names = {"param": run.data.params, "metric": run.data.metrics, "artifact": artifacts}
        for what, found in (names | {"tag": tags}).items():
            yield from (f"mlflow {kind} {what} {name}" for name in found)


def of_python():
    import expt

    for name in expt.__all__:
        yield f"python {name}"
        members = getattr(getattr(expt, name), "__dataclass_fields__", ())
        yield from (f"python {name}.{member}" for member in members if member[0] != "_")


if __name__ == "__main__":
    parts = of_command_line, of_keys, of_results, of_mlflow, of_python
    print(*sorted({name for part in parts for name in part()}), sep="\n")
