"""One start of a trainer, from preparing its folder to recording its end."""
