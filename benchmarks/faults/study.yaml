name: faults
seeds: 2
save_seconds: 0
stall_minutes: 0.2
data: {kind: multitask, latents: 3, tasks: 3, samples: 200}
retries: 20
search: {trials: 11, rounds: 2, pruner: halving}
methods:
  Grid:
    kind: witness.py:Witness
    steps: 40
    checkpoints: 4
    batch_size: 16
    width: {grid: [4, 5, 6]}
    lr: {grid: [0.001, 0.01]}
  Tuned:
    kind: witness.py:Witness
    steps: 40
    checkpoints: 4
    batch_size: 16
    width: 7
    lr: {log_uniform: [0.001, 0.1]}
