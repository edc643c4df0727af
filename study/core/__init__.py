"""Defines the settings, errors and record types that all other packages share, without torch."""
