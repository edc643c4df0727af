"""Settings, errors and the names in stored records. Imports no torch."""
