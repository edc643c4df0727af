"""Runs a user's training function, and scores the models that it reports."""
