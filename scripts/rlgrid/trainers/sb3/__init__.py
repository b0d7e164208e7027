"""The built-in Stable-Baselines3 trainer: `python -m rlgrid.trainers.sb3 run.json`.

It is a command like any other trainer. Start reading at `training/loop.py`. `fast/` computes
small networks in NumPy.

Checkpoints and saved models refer to classes by their module's name, and settings may do so too.
So bonuses/__init__.py, explorer.py, memory.py, replay.py and wrappers.py must stay where they are,
and their classes and attributes must keep their names.
"""
