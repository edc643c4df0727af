# docs/identifiability.md: a deep mixing
studies: [identifiability-hard]
output: built/identifiability-hard
tables:
  hard: {rows: [method], metric: [mcc, mcc_within, r2], digits: 2}
