"""What a summary comes to: the trial to use, what mattered, and what has changed."""
