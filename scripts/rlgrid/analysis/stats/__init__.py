"""Estimates, their intervals, and the test of a lead. All work on plain arrays."""
