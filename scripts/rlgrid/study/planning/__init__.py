"""Making the runs of a validated study file.

`grid.py` does it in these steps:

1. `selection.py` chooses the envs, models and seeds.
2. `layers.py` merges the settings of each env × model into a `GridCell`.
3. `variants.py` makes a run for each variant of a cell, and the grid repeats it for each seed.
4. `parents.py` and `extensions.py` link a run to what it starts from or goes on from.

`tunings.py` finds the tunings that the cells ask for.
"""
