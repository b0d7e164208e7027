"""The folder that the runner puts on a trainer's PYTHONPATH."""
