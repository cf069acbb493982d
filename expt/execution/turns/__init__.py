"""Launches that are alive together and take turns."""
