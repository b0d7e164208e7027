"""rlgrid's search method: successive halving, in waves that learn from the earlier ones."""
