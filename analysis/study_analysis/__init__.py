"""Turns a study's records into tables, figures and reports. It imports neither torch nor Ray."""
