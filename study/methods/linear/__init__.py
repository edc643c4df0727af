"""Linear baselines, which are fitted without a training loop."""
