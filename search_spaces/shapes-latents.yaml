# Recovering the latents of `shapes` from its pixels, and finding n_s without labels
#
# The natural gradient is not the paper's estimator, and is told the size of z. Its recipe was tuned
# against the true latents on seeds 0 to 3, at the true n_s of 2.
name: shapes-latents
seeds: [200, 201, 202, 203, 204, 205, 206, 207, 208]
select: last
metric: separation
data: {kind: shapes}
methods:
  Natural gradient:
    kind: imsda_natural
    n_s: {grid: [1, 2, 3]}
    latents: 6
    autoencoder_steps: 4000
    depth: 10
    steps: 400
    batch_size: 1024
    damping: 0.1
    checkpoints: 1
