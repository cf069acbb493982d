"""Small programs that stand in for a user's own code."""
