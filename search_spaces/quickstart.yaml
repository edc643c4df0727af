# Rotated digits: alpha_2 × n_s × domain count for iMSDA, beside source only and ERM-ICA
name: quickstart
seeds: 3
data:
  kind: rotated_digits
  domains: {grid: [3, 4, 6]}        # angles from 0° to 60°; the last is the target
methods:
  Source only: {kind: erm, steps: 500}
  ERM-ICA: {kind: erm_ica, steps: 500}
  iMSDA:
    kind: imsda
    steps: 500
    alpha_2: {grid: [1e-4, 1e-2]}
    n_s: {grid: [2, 8]}
