"""Scores, as pure functions. Tensors have the runs first, and no run's score reads another run."""
