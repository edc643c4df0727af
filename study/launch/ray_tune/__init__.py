"""Starts or joins Ray, and trains the scheduler's stacks as Ray Tune trials."""
