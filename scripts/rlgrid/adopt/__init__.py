"""Turning W&B runs that were started elsewhere into a study file.

`rlgrid.adopt.download` stands in the commands of adopted runs, and so in their hashes.
"""
