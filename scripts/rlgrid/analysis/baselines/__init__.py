"""Reading published scores and curves, and matching them to the study's envs."""
