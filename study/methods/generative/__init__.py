"""Methods that fit a generative model of the inputs: iMSDA and its VAE baselines."""
