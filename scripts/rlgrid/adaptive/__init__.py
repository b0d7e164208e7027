"""Runs that depend on the results of others: the trials of a tuning, and added seeds."""
