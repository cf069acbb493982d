"""POSIX shell code that runs a job's ranks, and lets them finish saving when it is interrupted.

As under `expt exec`, SIGINT, SIGTERM and SIGHUP go to the ranks, which are then waited for.
"""

import shlex
from collections.abc import Sequence

from expt.signals import GRACE_SECONDS, GRACE_VARIABLE

_NOTE_SIGNALS = "trap asked=1 INT TERM HUP; trap : USR1 USR2; asked="

# sh cannot wait for whichever job ends first. So each rank writes its pid to a pipe, and later its
# status. It starts through a second setsid, which forks: after `&` it would ignore SIGINT.
_RANK = f'{_NOTE_SIGNALS}; echo $$ >&3; "$@"; echo $$ $? $asked >&3'
_OPEN_PIPE = 'd=$(mktemp -d) && mkfifo "$d/p" && exec 3<>"$d/p" 4<"$d/p" && rm -r "$d" || exit'
# SIGUSR1 and SIGUSR2 go to a rank's first process alone, as they could kill its workers.
_SIGNAL_RANK = 'case $1 in USR?) pkill -$1 -P $p;; *) kill -s $1 -- "-$p";; esac'
_PASS_ON = (
    "pids= code=0 asked= sent= warned= timer=; "
    f"send() {{ for p in $(echo $2); do {_SIGNAL_RANK}; done 2>/dev/null; }}; "
    """for s in USR1 USR2; do trap "woken=1 warned=$s; send $s \\"\\$pids\\"" $s; done; """
    """pass() { asked=1 sent=$1 woken=1; send $1 "$pids"; }; trap 'pass KILL' QUIT; """
    'for s in INT TERM HUP; do trap "pass $s" $s; done'
)
_STOP_OTHERS = (
    'sent=KILL asked=1; send TERM "$pids"; '
    f"( trap 'kill $!; exit' TERM; sleep ${{{GRACE_VARIABLE}:-{GRACE_SECONDS}}} & wait; "
    'send KILL "$pids" ) >/dev/null 2>&1 & timer=$!'
)
# After a signal it reads on until the pipe closes, as `sh run.sh` ends before the program under it.
_AWAIT_RANKS = (
    'exec 3>&-; while [ $left != 0 ] || [ "$asked" ]; do woken=; '
    'read -r pid end why <&4 || { [ "$woken" ] && continue; break; }; '
    'if [ -z "$end" ]; then pids="$pids $pid"; for s in $warned $sent; do send $s $pid; done; '
    "continue; fi; "
    "left=$((left - 1)) asked=$asked$why; [ $code != 0 ] || code=$end; "
    f'[ $code = 0 ] || [ "$asked" ] || {{ {_STOP_OTHERS}; }}; done; kill $timer 2>/dev/null; '
    "[ $code$left = 00 ] || exit $((code ? code : 137))"
)

# mpiexec and srun kill all ranks when one ends. So after a signal each waits, by a lock that its
# program inherits, for all that share the file, and reports success.
_STAY = (
    f'{_NOTE_SIGNALS}; f=${{0:-$(mktemp)}}; exec 9>>"$f"; flock -s 9; echo $$ >&9; "$@"; code=$?; '
    """exec 9>&-; trap '' INT TERM HUP; [ -z "$asked" ] || { flock "$f" true; code=0; }; """
    '[ "$0" ] || rm "$f"; exit $code'
)
IDS = '"$ids"'
"""Within `shielded`, a file in which the job notes where to send signals."""
SIGNAL_GROUPS = f"for p in $(cat {IDS}); do {_SIGNAL_RANK}; done 2>/dev/null"
"""Sends the signal `$1` to the ranks that run under `staying(IDS)`."""


def together(commands: Sequence[str]) -> str:
    """A subshell that runs the commands at once, and ends with the status of the first to fail.

    A failure that no signal asked for stops the others, and kills them after a grace period.
    """
    start = f'rank() {{ setsid setsid sh -c {shlex.quote(_RANK)} sh "$@" </dev/null 4<&-; }}'
    ranks = " ".join(f"rank {command};" for command in commands)
    return f"( {_OPEN_PIPE}; {_PASS_ON}; {start}; left={len(commands)}; {ranks} {_AWAIT_RANKS} )"


def staying(shared_file: str = "''") -> str:
    """What goes before a rank's command under mpiexec or srun. Without a file it makes its own."""
    return f"sh -c {shlex.quote(_STAY)} {shared_file}"


def shielded(starter: str, signal_ranks: str) -> str:
    """A subshell that keeps signals from mpiexec or salloc, which would kill the ranks.

    `signal_ranks` is the code that sends them the signal `$1` instead.
    """
    return (
        f"( ids=$(mktemp) || exit; asked= job=; "
        f"pass() {{ asked=${{2:-$asked}} woken=1; if [ -s {IDS} ]; then {signal_ranks}; "
        'elif [ "$2" ]; then kill $job; fi; }; '
        "trap 'pass HUP 129' HUP; trap 'pass INT 130' INT; trap 'pass TERM 143' TERM; "
        "trap 'pass KILL 137' QUIT; trap 'pass USR1' USR1; trap 'pass USR2' USR2; "
        # salloc refuses a terminal that it does not control.
        f"[ -t 0 ] && exec </dev/null; exec 3<&0; setsid {starter} <&3 3<&- & job=$!; "
        # A signal ends `wait` with a status of its own, and the job may be gone before the next.
        'while woken=; wait $job; code=$?; [ "$woken" ] && [ $code -gt 128 ]; do :; done; '
        f"rm {IDS}; exit ${{asked:-$code}} )"
    )
