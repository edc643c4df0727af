"""Trains a stack of runs as one model. It needs neither Ray nor MLflow.

Start reading at `engine.train_stack`. It repeats three things until the last checkpoint:

1. `loop` trains up to the next checkpoint. It calls `step`, which draws a batch from `data` and
   updates the parameters with `optim`.
2. `evaluation` computes the scores.
3. `checkpoints` records the scores, and keeps the checkpoint that each selection rule prefers.

`images` is used only when a backbone is fine-tuned, and `scripts` for a user's function that has
its own loop. A *member* of a stack is one restart of one run.
The *host* is the CPU, as opposed to the device that trains.
"""
