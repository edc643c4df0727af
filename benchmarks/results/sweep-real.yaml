# docs/sweep.md: the same sweep on real data
studies:
  - {file: ablation, label: Watch, set: [data.path=watch_exercises, "data.sources={grid: [1, 3, 9]}"]}
  - file: ablation
    label: Speech
    set: [name=ablation-speech, data.path=spoken_digits, "data.sources={grid: [1, 2, 4]}"]
  - {file: ablation, label: PACS, set: [name=ablation-pacs, data.kind=images, data.path=PACS]}
output: built/sweep-real
tables:
  real: {rows: [study, sources], columns: [method]}
  real-effects: {show: effects, metric: target_accuracy, where: {method: iMSDA}}
