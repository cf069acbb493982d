"""`gate.py FILE SUBMITTER ARGUMENTS`: runs Python with the arguments once the file is gone.

submitit hands a job its work only after starting it. If the submitter is killed in between, the job
would wait a minute for that work. Here it ends at once.
"""

import os
import sys
import time

if __name__ == "__main__":
    submitting, submitter, *arguments = sys.argv[1:]
    while os.path.exists(submitting):
        if not os.path.exists(f"/proc/{submitter}"):
            sys.exit("The process that submitted this job has ended.")
        time.sleep(0.02)
    os.execv(sys.executable, [sys.executable, *arguments])
