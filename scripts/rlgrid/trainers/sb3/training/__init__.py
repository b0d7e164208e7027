"""Training: the model, the loop that runs it, its evaluations and its metrics."""
