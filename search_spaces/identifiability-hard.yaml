# iMSDA's model under a mixing of 8 layers. Each seed draws its own mixing.
#
# The natural gradient is not told n_s. Its recipe was tuned against the true latents on other seeds.
# Held-out likelihood picks the restart.
name: identifiability-hard
seeds: [600, 601, 602, 603, 604, 605, 606, 607, 608, 609, 610, 611, 612, 613, 614, 615, 616, 617, 618, 619]
select: last
data:
  kind: domain_shift
  mixing_layers: 8
methods:
  Natural gradient: {kind: imsda_natural, depth: 44, restarts: 2, checkpoints: 1}
  LDA: {kind: lda}
