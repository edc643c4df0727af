"""Evaluation metrics, as pure functions.

The first dimension of a tensor is the run, and no run's score depends on another run.
"""
