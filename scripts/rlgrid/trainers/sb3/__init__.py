"""The built-in Stable-Baselines3 trainer: `python -m rlgrid.trainers.sb3 run.json`.

It is a command like any other trainer. Start reading at `training/loop.py`.

    training/   Building the model, the loop, evaluations and the metrics
    resuming/   Checkpoints and signals, with replay.py and memory.py for the state of envs
    envs/       Building and checking envs, with wrappers.py
    transfer/   Starting from a parent, with explorer.py
    bonuses/    Exploration bonuses
    play/       The `evaluate` and `video` commands, and a model card's code

Checkpoints and saved models refer to classes by their module's name, and settings may do so too.
So bonuses/__init__.py, explorer.py, memory.py, replay.py and wrappers.py must stay where they are,
and their classes and attributes must keep their names. The other modules here serve all folders.
"""
