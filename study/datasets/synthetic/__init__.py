"""Kinds of data that are generated, and so need no files."""
