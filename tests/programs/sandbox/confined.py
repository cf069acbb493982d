"""Run a command as a rehearsal's rank, without a sweep around it, and print what it discarded.

python confined.py SCRATCH WRITABLE COMMAND...
"""

import json
import os
import sys
from pathlib import Path

from expt.sandbox import node_folder
from expt.sandbox.confinement import Confinement
from expt.sandbox.scratch import Scratch, remove_tree

folder, writable, *command = sys.argv[1:]
scratch = Scratch.create(Path(folder), False, {})
with node_folder.held(scratch.token) as on_node:
    confinement = Confinement(scratch, on_node, 0)
    variables = confinement.environment(os.environ, os.getcwd(), filter(None, writable.split(":")))
    if not (pid := os.fork()):
        confinement.enter(command[0])
        os.execvpe(command[0], command, variables)
    confinement.guard()
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
outcome = {"code": code, "refusal": confinement.refusal(code), "discarded": scratch.discarded()}
remove_tree(Path(folder))
print("\n" + json.dumps(outcome))
