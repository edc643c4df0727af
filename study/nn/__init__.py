"""Layers with a leading run dimension. Nothing here mixes values from different runs."""
