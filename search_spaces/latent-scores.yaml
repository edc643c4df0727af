# Sweeps of n_s on synthetic data, to test the scores that need no true latents
name: latent-scores
seeds: [200, 201, 202, 203, 204, 205, 206, 207, 208]
select: last
data: {kind: domain_shift, n_s: {grid: [1, 2, 3]}, samples: 3000}
methods:
  iMSDA: {kind: imsda, n_s: {grid: [1, 2, 3, 4]}, steps: 5000, restarts: 2, checkpoints: 1}
  Exact likelihood: {kind: imsda_exact, n_s: {grid: [1, 2, 3]}, steps: 2000, restarts: 2, checkpoints: 1}
