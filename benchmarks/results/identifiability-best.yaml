# docs/identifiability.md: the best recipes
studies: [identifiability-tuned]
output: built/identifiability-best
tables:
  tuned:
    rows: [domains, method]
    metric: [mcc, mcc_within, r2]
    where: {domains: [3, 9], restarts: 4}
    digits: 2
