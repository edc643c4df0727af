# Does the VAE term help where the theory says it must? alpha_2 × n_s × domains, with labels
#
# The label depends on z_c and z̃_s, and the true n_s is 2. With alpha_1 at 0, the VAE term is the
# only one that sees the target.
name: synthetic-adaptation
seeds: 5
select: last
data:
  kind: domain_shift
  classes: 4
  samples: 3000
  domains: {grid: [3, 5, 9]}
methods:
  Source only:
    kind: erm
    <<: &budget {steps: 3000, checkpoints: 3}
  ERM + entropy: {kind: erm, alpha_1: 0.1, <<: *budget}
  iMSDA, no entropy:
    kind: imsda
    <<: *budget
    beta: 0.05
    alpha_1: 0
    n_s: {grid: [1, 2, 3]}
    alpha_2: {grid: [0, 0.1, 1, 10]}
  iMSDA:
    kind: imsda
    <<: *budget
    beta: 0.05
    alpha_1: 0.1
    alpha_2: {grid: [0, 1]}
