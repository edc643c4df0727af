# yaml-language-server: $schema=study.schema.json
#
# Check it with `study plan FILE`, and run it with `study run FILE`. The study takes the file's name.
seeds: 3                            # 0, 1 and 2; or a list; or {min: 3, max: 20}

data:
  kind: rotated_digits              # or domain_shift, multitask, features, table, images
  domains: {grid: [3, 4]}           # a grid is an axis: each value gets its place in the tables
  # kind: images                    # for your own data, use these three lines instead
  # path: my-images                 # domain/class/image, relative to this file
  # target: each                    # or one domain's name

methods:                            # a label for the tables: its settings
  Source only: {kind: erm, steps: 300}
  iMSDA:
    kind: imsda
    steps: 300
    n_s: {grid: [2, 8]}
    # ablate: terms                 # adds a row for each loss term switched off
    # lr: {log_uniform: [1e-3, 1e-1]}   # a range is tuned within each cell, without target labels
    # flow: {choice: [affine, rational_quadratic]}
    # flow_bins: {given: flow, int: {affine: default, rational_quadratic: [4, 16]}}

# search: {trials: 20, sampler: tpe, rounds: 4, pruner: none}   # trials is a total per tuned cell
# select: last                      # the rule that picks a checkpoint and a tuned configuration
# resources: {cpus: 1, gpus: 0}     # for each stack; detected by default
