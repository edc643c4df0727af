# 48 runs of a user's encoder under a linear classifier. The benchmark sets the encoder.
seeds: 12
data: {kind: rotated_digits, domains: 4}
methods:
  Mine:
    kind: erm
    encoder: nets.py:Mlp
    latents: 16
    classifier_width: 0
    optimizer: adamw
    steps: 10000
    lr: {grid: [0.0003, 0.001, 0.003, 0.01]}
