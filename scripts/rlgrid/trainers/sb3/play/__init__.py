"""Playing a trained model: the `evaluate` and `video` commands, and a model card's code."""
