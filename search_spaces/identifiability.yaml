# iMSDA's Table 1 with its authors' recipe, beside beta-VAE, iVAE and a linear floor
#
# Where the paper and its authors' code differ (spread, batch size, beta), this follows the code.
name: identifiability
seeds: 3
data:
  kind: domain_shift
  domains: {grid: [3, 5, 7, 9]}
  n_c: 2
  n_s: 2
  spread: std
methods:
  iMSDA:
    kind: imsda
    flow: linear_rational
    <<: &recipe
      epochs: 100
      batch_size: 256
      lr: 0.002
      schedule: constant
      weight_decay: 1e-4
      beta: 0.05
      checkpoints: 20
  beta-VAE:
    kind: beta_vae
    <<: *recipe
  iVAE:
    kind: ivae
    <<: *recipe
  LDA: {kind: lda}
