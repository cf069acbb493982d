"""Starting a launch's supervisors, warm or cold."""
