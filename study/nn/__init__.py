"""Provides layers with a leading run dimension. No layer mixes values from different runs."""
