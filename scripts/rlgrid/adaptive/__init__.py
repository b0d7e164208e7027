"""Runs that depend on results: a tuning's trials, and added seeds. `wanted.py` is the way in."""
