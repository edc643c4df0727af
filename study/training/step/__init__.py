"""Defines one training step, and the back ends that run it or replay it."""
