"""Readers of file formats. They know nothing of sources, targets or scaling."""
