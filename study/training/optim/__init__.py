"""Updates the parameters of a stack, with separate optimiser settings for each run."""
