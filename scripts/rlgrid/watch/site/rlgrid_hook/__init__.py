"""Runs inside a trainer's own Python, of version 3.8 or later, which need not have rlgrid.

At its start it imports only what Python has loaded already: that is quick, and the trainer may
have modules of its own with any other name.
"""
