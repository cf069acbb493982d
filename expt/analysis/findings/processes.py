"""Processes that outlive the command that started them."""

from expt.analysis.findings.evidence import Evidence, Finding


def left_running(evidence: Evidence) -> Finding | None:
    for rank in evidence.launch.ranks:
        if left := rank.left_running:
            fate = "was killed" if left.killed else f"ended {left.seconds:.2g} s later"
            return Finding(
                "left_running",
                f"rank {rank.rank}'s command ended and left {', '.join(left.names)} running, "
                f"which {fate}",
                "a command that waits for what it starts",
                {"killed": left.killed, "seconds": left.seconds},
            )
    return None
