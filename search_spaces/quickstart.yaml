# Rotated digits: alpha_2 × n_s × domain count for iMSDA, beside controls without its VAE
#
# "+ extras" adds terms that are not in the iMSDA paper. Each such method had the same grid of
# weights, scored by target labels on seeds 10 and 11, and all three did best with the same ones:
#     python benchmarks/tuning.py quickstart
name: quickstart
seeds: 3
data:
  kind: rotated_digits
  domains: {grid: [3, 4, 6]}    # angles from 0° to 60°; the last is the target
methods:
  Source only:
    kind: erm
    <<: &budget                 # the same small network and budget for every method
      steps: 500
      width: 128
      classifier_width: 128
      optimizer: adamw
      lr: 3e-3
  ERM + entropy:                # the control: iMSDA's entropy term and batch norm, with no VAE
    kind: erm
    <<: *budget
    alpha_1: 0.1
  iMSDA:                        # the paper's loss
    kind: imsda
    <<: *budget
    alpha_2: {grid: [1e-3, 1e-1]}
    n_s: {grid: [2, 16]}
  ERM + extras:
    kind: erm
    <<: &extras
      <<: *budget
      alpha_1: 0.5
      class_balance: 1          # the ten digits are about equally common
      neighbours: 5
      entropy_ramp: 0.5
  ERM-ICA + extras:
    kind: erm_ica
    <<: *extras
  iMSDA + extras:
    kind: imsda
    <<: *extras
    alpha_2: {grid: [0, 1e-3]}  # 0 switches the VAE's loss off
