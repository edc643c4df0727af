"""The one procedure by which cells are compared. docs/statistics.md explains it."""
