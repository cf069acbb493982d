"""The lines of the program that made its graphs' operations, which TensorFlow's trace lacks."""

from __future__ import annotations

import gc
import json
import os
from typing import Any

from ..core import user_code

LINES_FILE = "lines.json"


def write(tf: Any, folder: str) -> None:
    """Writes FILE:LINE by the name of each operation, and of each scope around one."""
    lines = {}
    for graph in [x for x in gc.get_objects() if issubclass(type(x), tf.Graph)]:
        for operation in graph.get_operations():
            if "gradient_tape/" not in operation.name and (line := _own_line(operation)):
                lines[operation.name] = line
                lines.setdefault(operation.name.rpartition("/")[0], line)
    with open(os.path.join(folder, LINES_FILE), "w") as file:
        json.dump(lines, file)


def _own_line(operation: Any) -> str | None:
    for frame in reversed(list(operation.traceback or ())):
        if user_code.is_own(frame.filename) and "__autograph_generated" not in frame.filename:
            return f"{frame.filename}:{frame.lineno}"
    return None
