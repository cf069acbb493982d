"""The limits that a cluster sets on a user's jobs: its partition's, its QoS's and its account's."""

import contextlib
import os
import pwd
import re
import shutil
from dataclasses import dataclass

from expt.config.schema import Launcher
from expt.errors import BadInput
from expt.schedulers.slurm import cluster, commands, options
from expt.schedulers.slurm.commands import SlurmError, ask, on_cluster

_DEFAULT_ARRAY_SIZE = 1001


@dataclass(frozen=True)
class Limits:
    """What a partition, a QoS or an account allows, or the tightest of their limits."""

    seconds: float | None = None
    seconds_from: str = ""
    """Whose limit `seconds` is."""
    jobs: int | None = None
    """How many jobs a user may have in the queue."""
    array_size: int = _DEFAULT_ARRAY_SIZE


def read(launcher: Launcher) -> Limits:
    """Return the limits on the launcher's jobs, or Slurm's defaults where no cluster answers."""
    if not shutil.which("sinfo"):
        return Limits()
    where = options.first_cluster(launcher)
    try:
        settings = commands.configuration(where, ask)
        cluster.list_nodes(where, options.given(launcher).get("nodelist"))
    except (BadInput, SlurmError):
        return Limits()
    node = cluster.smallest(cluster.candidates(launcher))
    found = [Limits(node.most_seconds, "the partition's")]
    if "slurmdbd" in settings.get("AccountingStorageType", ""):
        with contextlib.suppress(SlurmError):  # a site may keep its accounting private
            found += _accounting_limits(launcher, settings["ClusterName"], node.partition)
    shortest = min(found, key=lambda limit: limit.seconds or float("inf"))
    return Limits(
        shortest.seconds,
        shortest.seconds_from,
        min((limit.jobs for limit in found if limit.jobs), default=None),
        max(int(settings.get("MaxArraySize", _DEFAULT_ARRAY_SIZE)), 1),
    )


def _accounting_limits(launcher: Launcher, cluster_name: str, partition: str) -> list[Limits]:
    """Return the limits of the partition's QoS, of the job's QoS and of the user's association."""
    where = on_cluster(options.first_cluster(launcher))
    described = ask("scontrol", *where, "--oneliner", "show", "partition", partition)
    names = re.findall(r"\sQoS=(\S+)", described)
    account, default_qos = _association(launcher, cluster_name, partition)
    names.append(options.effective(launcher, "qos") or default_qos)
    found = [
        _limit(f"QoS {name}'s", wall, jobs)
        for name, wall, jobs in _sacctmgr("qos", "Name,MaxWall,MaxSubmitPU")
        if name in names
    ]
    # What a QoS limits, it decides: an association's limit counts only where no QoS has one.
    seconds = None if any(limit.seconds for limit in found) else account.seconds
    jobs = None if any(limit.jobs for limit in found) else account.jobs
    return [*found, Limits(seconds, account.seconds_from, jobs)]


def _association(launcher: Launcher, cluster_name: str, partition: str) -> tuple[Limits, str]:
    """Return the limits of the account that a job is charged to, and its default QoS."""
    user, on_this = pwd.getpwuid(os.getuid()).pw_name, f"cluster={cluster_name}"
    account = options.effective(launcher, "account")
    if not account:
        users = _sacctmgr("user", "User,DefaultAccount", f"name={user}", on_this)
        account = users[0][1] if users else ""
    columns = "Account,Partition,DefaultQOS,QOS,MaxWall,MaxSubmit"
    own = [
        row
        for row in _sacctmgr("association", columns, f"user={user}", on_this)
        if row[0] == account.lower() and row[1] in (partition, "")
    ]
    if not own:
        return Limits(), "normal"
    _, _, default, allowed, wall, jobs = max(own, key=lambda row: row[1] == partition)
    only_one = allowed if "," not in allowed else ""
    return _limit(f"account {account}'s", wall, jobs), default or only_one or "normal"


def _limit(owner: str, wall: str, jobs: str) -> Limits:
    return Limits(commands.seconds_in(wall), owner, int(jobs) if jobs.isdigit() else None)


def _sacctmgr(entity: str, columns: str, *conditions: str) -> list[list[str]]:
    listing = ask("sacctmgr", "-nP", "show", entity, *conditions, f"format={columns}")
    return commands.rows(listing, len(columns.split(",")))
