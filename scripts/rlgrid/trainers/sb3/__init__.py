"""The built-in Stable-Baselines3 trainer: `python -m rlgrid.trainers.sb3 run.json`.

It is a command like any other trainer, and takes only the atomic write from the rest of rlgrid.
"""
