"""The pass, the layer and the line that each operation of an XPlane trace belongs to."""

import functools
from collections.abc import Mapping
from typing import Any

from expt.frameworks.xplane import hlo, scopes
from expt.trace import Origin


class Origins:
    """The trace holds every program that XLA has compiled."""

    def __init__(self, space: Any, lines: dict[str, str]) -> None:
        self._lines, self._sources = lines, functools.cache(hlo.sources)
        self._programs: dict[str, bytes] = {}
        for plane in (plane for plane in space.planes if plane.name == "/host:metadata"):
            for program in plane.event_metadata.values():
                proto = max((stat.bytes_value for stat in program.stats), key=len, default=b"")
                self._programs[program.name] = proto
                self._programs.setdefault(program.name.rpartition("(")[0], proto)

    def of_operation(self, event: str) -> Origin:
        scope = event.rpartition(":")[0]
        return scopes.origin(scope, scopes.line_of(scope, self._lines))

    def of_instruction(self, stats: Mapping[str, Any]) -> Origin:
        module = stats.get("hlo_module", "")
        proto = self._programs.get(f"{module}({stats.get('program_id')})")
        sources = self._sources(proto or self._programs.get(module, b""))
        if not (source := sources.get(stats["hlo_op"])):
            return Origin()
        line = source.line or scopes.line_of(source.scope, self._lines)
        return scopes.origin(source.scope, line, source.follows_backward)
