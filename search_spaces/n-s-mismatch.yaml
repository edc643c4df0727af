# The assumed n_s against the true one, across domain counts
#
# This fits iMSDA's model by exact likelihood, which is not the paper's estimator.
# x has n_c + n_s components. A true component of z_s that finds no partner scores 0 in the MCC.
name: n-s-mismatch
seeds: 3
data:
  kind: domain_shift
  n_c: 2
  n_s: {grid: [1, 2, 3]}
  domains: {grid: [3, 5, 9]}
methods:
  Exact likelihood:
    kind: imsda_exact
    n_s: {grid: [1, 2, 3]}
    restarts: 4
    restart_by: elbo
    checkpoints: 2
