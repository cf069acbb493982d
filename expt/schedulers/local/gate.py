"""`gate.py FILE SUBMITTER ARGUMENTS`: runs Python with the arguments once the file is gone.

submitit hands a job its work only after starting it. If the submitter is killed in between, the job
would wait a minute for that work. Here it ends at once.
"""

import os
import sys
import time


def is_alive(pid: str) -> bool:
    """One that has ended, and has yet to be reaped, has no command line."""
    try:
        with open(f"/proc/{pid}/cmdline", "rb") as words:
            return bool(words.read(1))
    except OSError:
        return False


if __name__ == "__main__":
    submitting, submitter, *arguments = sys.argv[1:]
    while os.path.exists(submitting):
        if not is_alive(submitter) and os.path.exists(submitting):
            sys.exit("The process that submitted this job has ended.")
        time.sleep(0.02)
    os.execv(sys.executable, [sys.executable, *arguments])
