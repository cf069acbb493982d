# Your program, as it is.
name: command
