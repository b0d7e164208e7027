"""Runs that depend on the results of others: the trials of a tuning, and added seeds.

`wanted.py` is the way in. It asks `seeds.py` for rounds of seeds, and `tuner.py` for each tuning.
A tuner asks a search method what to try: `method.py` has that interface, and `halving/` is the
method in use. `trials.py` makes and scores the trials' runs, and `ledger.py` stores the outcome.
"""
