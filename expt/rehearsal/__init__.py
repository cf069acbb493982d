"""Makes steps, a warm-up, a window and a result of the events that the hook reports.

It is pure: `execution/rank/hook_socket.py` receives the events, and the time is an argument.
"""
