# The best recipe found for iMSDA's Table 1, beside the best VAE recipe and a linear floor
#
# The recipes were found on seeds under 100. Held-out likelihood picks the restart.
name: identifiability-tuned
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
data:
  kind: domain_shift
  domains: {grid: [3, 5, 7, 9]}
  n_c: 2
  n_s: 2
methods:
  iMSDA:
    kind: imsda_exact
    depth: 4
    flow: affine
    steps: 4000
    lr: 0.02
    restarts: 8
    restart_by: elbo
    checkpoints: 2
  iMSDA as a VAE:
    kind: imsda
    flow: affine
    beta: 0.005
    steps: 8000
    lr: 0.005
    restarts: 4
    restart_by: elbo
    checkpoints: 2
  LDA: {kind: lda}
