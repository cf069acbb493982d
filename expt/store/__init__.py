"""The sweep's folder and its records."""
