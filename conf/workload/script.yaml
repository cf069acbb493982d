# An unchanged Python program, given after `--`, whose loop expt finds and times, and whose job it rehearses.
name: script
