# The quickstart's sweep on your own data: --set data.path=FOLDER, and data.kind for tables or images
#
# Every domain is the target in turn. Each seed draws its sources, and a larger count adds to them.
# With more than four domains, raise the counts. Set data.source_rows to tell variety from amount.
name: ablation
seeds: 6
data:
  kind: features
  path: your_data
  sources: {grid: [1, 2, 3]}
methods:
  Source only:
    kind: erm
    <<: &budget {steps: 500, width: 128, classifier_width: 128, checkpoints: 2}
  ERM-ICA: {kind: erm_ica, <<: *budget}
  ERM + entropy: {kind: erm, alpha_1: 0.1, <<: *budget}   # iMSDA's scaling and entropy, with no VAE
  iMSDA:
    kind: imsda
    alpha_2: {grid: [5e-5, 1e-3, 2e-2]}                   # the first is the paper's value for PACS
    n_s: {grid: [1, 4, 16]}
    <<: *budget
