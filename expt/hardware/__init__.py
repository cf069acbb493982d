"""What the machine has and what it counts."""
