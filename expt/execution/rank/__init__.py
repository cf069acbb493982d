"""What runs on a rank's node: its supervisor, and the rank itself."""
