"""A run's files and settings in a state fit to leave this machine."""
