# docs/identifiability.md: the best recipes
studies: [identifiability-tuned, identifiability-hard]
output: built/identifiability-best
tables:
  tuned:
    study: identifiability-tuned
    rows: [domains, method]
    metric: [mcc, mcc_within, r2]
    where: {domains: [3, 9], restarts: 4}
    digits: 2
  hard:
    study: identifiability-hard
    rows: [mixing_layers, method]
    metric: [mcc, mcc_within, r2]
    digits: 2
