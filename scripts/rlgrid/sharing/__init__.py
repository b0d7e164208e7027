"""Preparing a run's files and settings to leave this machine. `credentials` finds the secrets."""
