seeds: 3
data: {kind: rotated_digits}
methods:
  Wasserstein: {kind: critic.py:Wasserstein, steps: 200}
  Taught DAN: {kind: critic.py:TaughtDan, steps: 200}
