# Memory bandwidth.
name: stream
