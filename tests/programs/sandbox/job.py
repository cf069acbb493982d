"""A job that prints its pace, resumes from `state`, and saves as it goes. Argument: a style."""

import os
import sys
import time
from pathlib import Path

style = sys.argv[1]
if style == "fresh" and os.path.exists("out"):
    sys.exit("out is there already")
data = Path("out/data" if style == "fresh" else "data")
if not (data / "done").exists():
    print("preparing")
    time.sleep(0.6)
    data.mkdir(parents=True)
    (data / "rows").write_text(style)
    (data / "unread").write_text("")
    (data / "done").touch()
assert (data / "rows").read_text() == style and (data / "unread").exists()
state = Path("state")
step = int(state.read_text()) if state.exists() else 0
print("from step", step, "with", sorted(os.listdir("runs")))
if len(sys.argv) > 2:
    Path(sys.argv[2], "kept").write_text("really")
os.rename("runs/best", "runs/older")
while True:
    print("rate: 10")
    time.sleep(0.05)
    step += 1
    state.write_text(str(step))
    Path("runs/best").write_text("early")
