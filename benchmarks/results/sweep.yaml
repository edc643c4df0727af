# docs/sweep.md: iMSDA's own problem
studies: [quickstart]
output: built/sweep
tables:
  methods: {rows: [method], columns: [domains]}
  effects: {show: effects, metric: target_accuracy, where: {method: iMSDA}}
figures:
  quickstart: {x: [alpha_2, n_s, domains], metric: target_accuracy}
