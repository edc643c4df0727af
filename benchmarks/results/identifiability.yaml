# docs/identifiability.md: iMSDA's paper, and the wrong n_s
studies:
  - identifiability
  - {file: n-s-mismatch, set: [data.domains=9]}
output: built/identifiability
tables:
  recipe: &recipe
    study: identifiability
    rows: [metric, method]
    columns: [domains]
    metric: [mcc, r2]
    digits: 2
  oracle: {<<: *recipe, select: oracle_r2, where: {method: iMSDA}}
  mismatch:
    study: n-s-mismatch
    rows: [method.n_s]
    columns: [data.n_s]
    metric: [mcc, r2]
    digits: 2
    spread: false
