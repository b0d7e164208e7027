"""The daily commands of `rlgrid`. cli.py imports each only when it is called."""
