"""What lies in results/, and why each thing is kept, for `rlgrid ls` and `rlgrid gc`."""
