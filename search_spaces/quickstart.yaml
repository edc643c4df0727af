# iMSDA's own problem: what alpha_2, n_s and the number of domains do, beside ERM-ICA and source only
#
# Each seed draws a problem whose true n_s is 2. Domain 0 is the target, at every count.
# The defaults, the grid and the budget were tuned on seeds under 100, so it runs on others.
name: quickstart
seeds: [100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113, 114, 115, 116, 117, 118, 119]
data: {kind: domain_shift, classes: 4, samples: 2000, domains: {grid: [3, 5, 9]}}
methods:
  Source only: {kind: erm, <<: &budget {steps: 1300, batch_size: 48, checkpoints: 1}}
  ERM-ICA: {kind: erm_ica, <<: *budget}
  iMSDA:
    kind: imsda
    alpha_2: {grid: [0, 0.3, 3]}      # the weight of the VAE's loss
    n_s: {grid: [1, 2, 3]}            # how many latents may change between domains
    <<: *budget
