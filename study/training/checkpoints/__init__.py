"""Records each run's checkpoints, selects the best ones, and saves runs to resume later."""
