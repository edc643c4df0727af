# What `kind: auto` gives on data with labels, beside source only; --set data=... for your own
#
# The recipe was tuned with target labels, on seeds 10 and 11 of PACS, Office-Caltech, the heart
# disease records, rotated digits and domain_shift.
name: auto
seeds: 3
data:
  kind: rotated_digits
  domains: {grid: [3, 4, 6]}
methods:
  Source only: {kind: erm}
  ERM + domain scaling: {kind: erm, scale: per_domain}    # as Auto scales features and images
  Auto: {kind: auto}
