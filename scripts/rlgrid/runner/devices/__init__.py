"""The GPUs and cores of this machine, and which of them a run gets."""
