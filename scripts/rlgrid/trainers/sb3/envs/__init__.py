"""Building a run's envs, and refusing settings that would make its scores misleading."""
