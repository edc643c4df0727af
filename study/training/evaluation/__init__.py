"""Computes the scores of every member of a stack at a checkpoint."""
