"""Where a trainer's programs come from: a Python, a conda environment or a container."""
