"""The kinds of data that a study can train on, and the readers of their files."""
