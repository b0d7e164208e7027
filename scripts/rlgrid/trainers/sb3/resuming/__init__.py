"""Saving and resuming: checkpoint files, the model's state in them, and stop signals."""
