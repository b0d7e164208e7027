"""Runs on several machines. The first runs `peers.py`, and each of the others `agent.py`."""
