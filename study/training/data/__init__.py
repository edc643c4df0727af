"""Keeps a stack's data on its device and draws training batches from it."""
