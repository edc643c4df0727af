# Harder mixings for iMSDA's model, all with `kind: auto`
#
# The recipe was tuned on seeds under 400. It is told neither n_s nor the size of z.
name: identifiability-hard
seeds: [400, 401, 402, 403, 404]
data:
  kind: domain_shift
  mixing_layers: {grid: [4, 8]}
methods:
  Natural gradient: {kind: auto}
  LDA: {kind: lda}
