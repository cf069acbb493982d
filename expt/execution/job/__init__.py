"""A job, which runs launches until none is missing."""
