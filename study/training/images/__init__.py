"""Loads and augments images, and passes them through a backbone that is being fine-tuned."""
