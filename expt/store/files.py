"""Finding sweeps' folders, and writing their files. It imports little, as `expt list` needs it."""

import os
import secrets
from pathlib import Path

MANIFEST = "sweep.json"


def write_atomically(path: Path, data: bytes) -> None:
    """Write a file so that a reader sees all of it or none, even after a power cut."""
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError:
        partial.unlink(missing_ok=True)
        raise


def sweep_folders(outputs: Path) -> list[Path]:
    """Return the sweeps' folders, oldest first."""

    def age(manifest: Path) -> tuple[str, int]:
        second_in_id = manifest.parent.name[: len("2030-01-01_00-00-00")]
        return second_in_id, manifest.stat().st_mtime_ns

    return [manifest.parent for manifest in sorted(outputs.glob(f"*/{MANIFEST}"), key=age)]
