# Harder mixings for iMSDA's model, all with `kind: auto`; docs/identifiability.md has the others
#
# The recipe was tuned on seeds under 300. It is told neither n_s nor the size of z.
name: identifiability-hard
seeds: [300, 301, 302, 303, 304]
data:
  kind: domain_shift
  mixing_layers: {grid: [4, 8]}
methods:
  Natural gradient: {kind: auto}
  LDA: {kind: lda}
