# This machine.
name: local
