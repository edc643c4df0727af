"""Runs a user's training function or an estimator, and scores the models that it reports.

`runner` starts each call in a process of its own, which `fork_server` makes. There, or in this
process under `study try`, `call` calls the function within `surroundings`, and `reporter` scores.
"""
