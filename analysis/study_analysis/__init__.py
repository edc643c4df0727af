"""From MLflow to tables and reports. Imports neither torch nor Ray."""
