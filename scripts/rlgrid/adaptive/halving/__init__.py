"""rlgrid's search method: successive halving, in waves that learn from the earlier ones.

`search.py` has its course and its budget. `sampling.py` and `surrogate.py` draw the params,
`ranks.py` compares trials, and `cuts.py` decides which go on past a check.
"""
