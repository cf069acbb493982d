"""What a function's source imports, read without running it."""

import ast
from collections.abc import Iterator
from pathlib import Path


def named_in(tree: ast.Module) -> set[str]:
    """Return the packages that one file imports."""
    return {module.partition(".")[0] for module in _modules(tree)}


def reached_from(source: str) -> set[str]:
    """Return the packages that a file or module imports, and those of the user's that it does."""
    is_file = source.endswith(".py")
    root = Path(source).expanduser().parent if is_file else Path()
    pending = [Path(source).expanduser()] if is_file else list(_files(root, source))
    seen, packages = set(pending), set[str]()
    while pending:
        file = pending.pop()
        try:
            tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            continue  # importing it will say what is wrong
        packages |= named_in(tree)
        own = {x for name in _modules(tree) for at in (root, file.parent) for x in _files(at, name)}
        pending += own - seen
        seen |= own
    return packages


def _modules(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (".".join(filter(None, [node.module, x.name])) for x in node.names)


def _files(root: Path, module: str) -> Iterator[Path]:
    """Yield the files below `root` that importing a module runs."""
    for name in module.split("."):
        root /= name
        yield from filter(Path.is_file, (root / "__init__.py", Path(f"{root}.py")))
