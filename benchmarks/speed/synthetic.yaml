name: synthetic
seeds: 8
data: {kind: domain_shift, domains: 9}
methods:
  iMSDA:
    kind: imsda
    flow: rational_quadratic
    steps: 5000
    schedule: constant
    beta: {grid: [0.005, 0.01, 0.05, 0.1]}
    lr: {grid: [0.001, 0.002, 0.005]}
