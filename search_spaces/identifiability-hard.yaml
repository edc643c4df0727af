# iMSDA's model under a mixing of 8 layers. Each seed draws its own mixing.
#
# The natural gradient is not told n_s. Its depth was tuned on seeds 0, 1 and 3, and the rest of its
# recipe on seeds under 400.
name: identifiability-hard
seeds: [500, 501, 502, 503, 504, 505, 506, 507, 508, 509, 510, 511, 512, 513, 514, 515, 516, 517, 518, 519]
select: last
data:
  kind: domain_shift
  mixing_layers: 8
methods:
  Natural gradient: {kind: imsda_natural, depth: 44, checkpoints: 1}
  LDA: {kind: lda}
