"""The methods, one to a file and grouped by family, and the interface that they implement."""
