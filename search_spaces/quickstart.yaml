# Rotated digits: alpha_2 × n_s × domain count for iMSDA, beside source only and ERM-ICA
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
      schedule: cosine
  ERM-ICA:
    kind: erm_ica
    <<: *budget
  iMSDA:
    kind: imsda
    <<: *budget
    alpha_1: 0.5
    class_balance: 1            # the ten digits are about equally common
    neighbours: 5               # like class_balance, an addition to the paper's loss
    entropy_ramp: 0.5
    alpha_2: {grid: [1e-3, 1e-1]}
    n_s: {grid: [2, 16]}
