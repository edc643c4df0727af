"""Domain generalisation methods, which use the sources' domains and need no target."""
