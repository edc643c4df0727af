# When iMSDA's VAE term and n_s matter: rendered images, by style signal and label shift
#
# The entropy term is off, so that the VAE is the only thing that adapts. beta and alpha_2 were
# tuned with target labels on seeds 10 to 12, at a style_signal of 0.9 with no label shift.
name: shapes
seeds: 5
select: last
data:
  kind: shapes
  style_signal: {grid: [0, 0.5, 0.9]}
  label_shift: {grid: [0, 0.4, 0.8]}
methods:
  Source only:
    kind: erm
    latents: 6
    <<: &budget
      steps: 1500
      batch_size: 60
      optimizer: adamw
      lr: 3e-3
      width: 64
      depth: 2
      slope: 0.2
      dropout: 0
      batch_norm: none
      classifier_width: 32
      init: kaiming
      checkpoints: 1
  ERM + batch norm: {kind: erm, latents: 6, batch_norm: per_domain, <<: *budget}
  iMSDA, no entropy:
    kind: imsda
    <<: &vae {alpha_1: 0, alpha_2: 1, beta: 0.1, n_c: 4, <<: *budget}
    n_s: {grid: [1, 2, 4]}      # the truth is 2
  iMSDA, no entropy or VAE: {kind: imsda, alpha_2: 0, n_s: 2, <<: *vae}
