# ERM-ICA's whole grid, with ERM, ERM-PCA, IC-ERM, a tuned recipe and the FastICA floor
#
# The defaults are the authors' network and optimiser, with smaller batches for regression. The
# tuned recipe was found on seeds 10 to 12, for ERM-ICA with as many tasks as latents. ERM and
# ERM-PCA take it unchanged. IC-ERM's defaults are a similar recipe, and whiten too.
name: erm-ica
seeds: 3
select: validation_loss
data:
  kind: multitask
  task: {grid: [regression, classification]}
  latents: {grid: [16, 24, 50]}
  tasks:
    given: latents
    grid: {16: [8, 12, 16], 24: [12, 18, 24], 50: [25, 37, 50]}
methods:
  ERM: {kind: erm}
  ERM-PCA: {kind: erm_pca}
  ERM-ICA: {kind: erm_ica}
  ERM, tuned:
    kind: erm
    <<: &tuned
      whiten: true
      batch_norm: none
      activate_latents: false
      slope: 0
      steps: 8000
      batch_size: 128
      lr: 1
      weight_decay: 5e-4
      schedule: cosine
      clip: 1
      checkpoints: 1
  ERM-PCA, tuned: {kind: erm_pca, <<: *tuned}
  ERM-ICA, tuned: {kind: erm_ica, <<: *tuned}
  IC-ERM: {kind: ic_erm}
  FastICA on x: {kind: fastica}
