name: tasks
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
  ERM-ICA: {kind: erm_ica}
