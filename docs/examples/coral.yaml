seeds: 3
data: {kind: rotated_digits}
methods:
  Source only: {kind: erm, steps: 200}
  CORAL:
    kind: coral.py:Coral
    steps: 200
    alignment: {grid: [0.1, 1]}
