"""Networks and solvers that several methods share."""
