"""A trainer's processes: the command of each, and how they are started and killed."""
