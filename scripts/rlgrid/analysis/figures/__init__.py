"""The report's figures. `catalog.py` lists them, and says how to add one."""
