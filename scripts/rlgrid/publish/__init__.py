"""Publishing: one model repository for each env × model.

`groups.py` selects the runs, `choice.py` picks the best seed, `building.py` writes the repository's
folder with its card and curve, and `hub.py` uploads it.
"""
