"""Reads a folder's files over and over, and prints files a second. Arguments: FOLDER KIB.

It makes the folder if that is missing. It has replaced a file by then, as a checkpoint does, since
that makes a rehearsal check every read.
"""

import sys
import time
from pathlib import Path

folder, size = Path(sys.argv[1]), int(sys.argv[2]) << 10
if not folder.exists():
    folder.mkdir(parents=True)
    for number in range(2000):
        (folder / f"{number}.bin").write_bytes(bytes(size))
Path("checkpoint").write_text("")
files = sorted(map(str, folder.iterdir()))
while "--once" not in sys.argv:
    start = time.perf_counter()
    for name in files:
        with open(name, "rb") as file:
            file.read()
    print(f"rate: {len(files) / (time.perf_counter() - start):.0f}")
