# The best recipes found for iMSDA's Table 1, beside equally restarted VAEs and a linear floor
#
# The recipes were found on seeds under 100. Held-out likelihood picks the restart. Exact
# likelihood fits iMSDA's model, but is not the paper's estimator. The VAEs' recipe was tuned for
# iMSDA, and beta-VAE and iVAE take it unchanged.
name: identifiability-tuned
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109]
data:
  kind: domain_shift
  domains: {grid: [3, 5, 7, 9]}
  n_c: 2
  n_s: 2
methods:
  Exact likelihood:
    kind: imsda_exact
    depth: 4
    flow: affine
    steps: 4000
    lr: 0.02
    restarts: {grid: [4, 8]}    # the VAEs have 4
    restart_by: elbo
    checkpoints: 2
  iMSDA as a VAE:
    kind: imsda
    flow: affine
    <<: &recipe
      beta: 0.005
      steps: 8000
      lr: 0.005
      restarts: 4
      restart_by: elbo
      checkpoints: 2
  beta-VAE: {kind: beta_vae, <<: *recipe}
  iVAE: {kind: ivae, <<: *recipe}
  LDA: {kind: lda}
