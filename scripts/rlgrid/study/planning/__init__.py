"""Making the runs and the tunings of a validated study file. `grid.py` is the way in."""
