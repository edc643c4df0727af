# Why ERM-ICA and IC-ERM fall short at 50 latents, and an invertible encoder that does not
#
# "More steps" is the tuned recipe of erm-ica, with less weight decay and four times as many rows
# drawn. It and the invertible encoder's recipe were tuned on seed 10.
name: erm-ica-limits
seeds: 3
select: validation_loss
data:
  kind: multitask
  task: {grid: [regression, classification]}
  latents: 50
  tasks: 50
  samples: {grid: [5000, 50000]}
methods:
  ERM-ICA, more steps:
    kind: erm_ica
    whiten: true
    batch_norm: none
    activate_latents: false
    slope: 0
    steps: 16000
    batch_size: 256
    lr: 1
    weight_decay: 1e-4
    schedule: cosine
    clip: 1
    checkpoints: 1
  IC-ERM: {kind: ic_erm, checkpoints: 1}
  Invertible: {kind: ic_erm_exact, ablate: terms}
  Invertible, one ICA step: {kind: ic_erm_exact, ica_iterations: 1}
  FastICA on x: {kind: fastica}
