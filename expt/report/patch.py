"""`expt exec --patch`: the edit to a script's own lines that does what a trial's knobs do."""

import ast
import difflib
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from expt.config.overrides import spell
from expt.config.schema import Config
from expt.knobs.base import ByHand, Knob

_LOOPS = (ast.For, ast.While)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)


@dataclass(frozen=True)
class _Replacement:
    """Text for a range of a file. Columns count bytes of UTF-8, as the parser's do."""

    start: tuple[int, int]
    end: tuple[int, int]
    text: str


def lines(config: Config, traits: Mapping[str, str], directory: str) -> Iterator[str]:
    """Yield comments on what cannot be written as an edit, and then a unified diff.

    `traits` are the places in the script, as a launch saw them.
    """
    sources, replacements = dict[str, _Source](), defaultdict[str, list[_Replacement]](list)
    for knob in (x for x in config.knobs() if x.is_set and x.is_script and x.statements()):
        found = next((x for x in knob.by_hand() if traits.get(x.trait)), None)
        file, _, line = traits[found.trait].rpartition(":") if found else ("", "", "")
        try:
            source = sources[file] = sources.get(file) or _Source(file)
            edit = source.edit(int(line), found) if found else None
        except (OSError, SyntaxError, ValueError):
            edit = None
        if edit:
            replacements[file].append(edit)
        else:
            yield _comment(knob, found, file and f"{os.path.relpath(file, directory)}:{line}")
    for file, edits in replacements.items():
        name, before = os.path.relpath(file, directory), sources[file].lines
        for text in difflib.unified_diff(before, _applied(before, edits), f"a/{name}", f"b/{name}"):
            yield text.removesuffix("\n")
            yield from () if text.endswith("\n") else ["\\ No newline at end of file"]


def _comment(knob: Knob, found: ByHand | None, place: str) -> str:
    ways = [found] if found else knob.by_hand()
    advice = ", or ".join(dict.fromkeys(way.advice() for way in ways))
    setting = f"{knob.KEY.removesuffix('.name')}={spell(knob.value)}"
    return f"# {setting}: {advice}{f' (near {place})' if place else ''}."


class _Source:
    def __init__(self, file: str) -> None:
        with open(file, encoding="utf-8", newline="") as text:
            self.lines = text.readlines()
        tree = ast.parse("".join(self.lines).encode())
        self._calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        self._parents = {x: node for node in ast.walk(tree) for x in ast.iter_child_nodes(node)}
        self._tree = tree

    def edit(self, line: int, way: ByHand) -> _Replacement | None:
        """Return None where the line does not plainly hold what is to be changed."""
        calls = [call for call in self._calls if line in (call.lineno, call.func.end_lineno)]
        if way.argument:
            named = [x for x in calls if ast.unparse(x.func).endswith(way.callees)]
            return self._with_argument(named[0], way) if len(named) == 1 else None
        if not way.statement:
            return None
        if "{model}" not in way.statement:
            return self._after_import(way.statement)
        return self._before_loop(calls, way)

    def _with_argument(self, call: ast.Call, way: ByHand) -> _Replacement | None:
        name, _, value = way.argument.partition("=")
        arguments: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        last = max(arguments, key=_end, default=None)
        if given := next((x.value for x in call.keywords if x.arg == name), None):
            return _Replacement((given.lineno, given.col_offset), _end(given), value)
        # `**options` may hold the same name.
        if last is None or any(keyword.arg is None for keyword in call.keywords):
            return None
        return _Replacement(_end(last), _end(last), f", {way.argument}")

    def _after_import(self, statement: str) -> _Replacement | None:
        imports = (node for node in self._tree.body if isinstance(node, ast.Import))
        for node in imports:
            if any(x.name.partition(".")[0] == "torch" and not x.asname for x in node.names):
                return self._line_before(_end(node)[0] + 1, "", statement)
        return None

    def _before_loop(self, calls: list[ast.Call], way: ByHand) -> _Replacement | None:
        """The model is what `fit` is called on, or else the line's only call of a variable."""
        names = [ast.unparse(call.func) for call in calls]
        if way.trait == "fit":
            models = [name.removesuffix(".fit") for name in names if name.endswith(".fit")]
        else:
            models = [x for x in names if "model" in x.lower() or "net" in x.lower()]
            models = [x for x in models if all(map(str.isidentifier, x.split(".")))]
        if len(set(models)) != 1:
            return None
        node: ast.AST = calls[0]
        outermost = None
        while not isinstance(node, _SCOPES):
            is_loop = isinstance(node, _LOOPS) and way.trait != "fit"
            if isinstance(node, ast.stmt) and (outermost is None or is_loop):
                outermost = node
            node = self._parents[node]
        if outermost is None or _assigns(outermost, models[0]):
            return None
        indent = self.lines[outermost.lineno - 1][: outermost.col_offset]
        statement = way.statement.replace("{model}", models[0])
        return None if indent.strip() else self._line_before(outermost.lineno, indent, statement)

    def _line_before(self, line: int, indent: str, statement: str) -> _Replacement:
        ending = "\r\n" if self.lines[0].endswith("\r\n") else "\n"
        return _Replacement((line, 0), (line, 0), f"{indent}{statement}{ending}")


def _assigns(statement: ast.AST, name: str) -> bool:
    stored = (x for x in ast.walk(statement) if isinstance(getattr(x, "ctx", None), ast.Store))
    return any(ast.unparse(target) == name for target in stored)


def _end(node: ast.expr | ast.keyword | ast.stmt) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _applied(before: list[str], edits: list[_Replacement]) -> list[str]:
    rows = [line.encode() for line in before]
    text = b"".join(rows)

    def offset(place: tuple[int, int]) -> int:
        return sum(map(len, rows[: place[0] - 1])) + place[1]

    for edit in sorted(edits, key=lambda edit: edit.start)[::-1]:
        text = text[: offset(edit.start)] + edit.text.encode() + text[offset(edit.end) :]
    return [row.decode() for row in text.splitlines(keepends=True)]
