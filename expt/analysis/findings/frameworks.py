"""Keys that the framework of a launch has no use for."""

from collections.abc import Iterator
from operator import attrgetter

from expt import frameworks
from expt.analysis.findings.evidence import Evidence, Finding
from expt.config.overrides import spell
from expt.config.schema import Config


def ignored_by_framework(evidence: Evidence) -> Iterator[Finding]:
    config, pools = evidence.config, evidence.config.threading
    used = {seen.framework for _, seen in evidence.workers}
    for framework in (one for one in frameworks.every() if one.name in used):
        for key, why in framework.ignored_keys(config).items():
            default = attrgetter(key)(Config())
            # threading=omp4 asks for four threads in whichever pools there are.
            is_one_of_all = key == "threading.inter_op" and pools.inter_op == pools.omp
            if attrgetter(key)(config) != default and not is_one_of_all:
                advice = f"{key}={spell(default)}"
                yield Finding("no_effect", f"{key} did nothing: {why}", advice, {"active": 0}, key)


RULES = (ignored_by_framework,)
