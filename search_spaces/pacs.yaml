# iMSDA's Table 2: PACS with a fine-tuned ResNet-18, for a GPU; give --set data.path=FOLDER
#
# The paper reports the best of 40 checkpoints on target labels, which is the report's oracle.
#
# The baselines' default weights suit frozen features, so this study takes their papers' weights, as
# they stand in the public code named below. None of them is tuned or measured here.
#   DANN: a reversed gradient that rises to 1, as in thuml/Batch-Spectral-Penalization.
#   MCD: 1 on the discrepancy (mil-tokyo/MCD_DA).
#   M3SDA: 1 on the discrepancy and 5e-4 on the moments (M3SDA/code_MSDA_digit in
#     VisionLearningGroup/VisionLearningGroup.github.io). KaiyangZhou/Dassl.pytorch has 0.5 on
#     the distance that is used here, so both values get a row.
#   MDAN, CMSS, LtC-MSDA and T-SVDNet: the weights of their authors' code or paper. WBN's code
#     leaves its weight open, so it has this project's default.
name: pacs
seeds: 3
data:
  kind: images
  path: PACS
  backbone: torchvision/resnet18
  finetune: true
  backbone_lr: 0.1
  target: each
methods:
  Source only:
    kind: erm
    latents: 64
    <<: &budget
      steps: 100000
      batch_size: 48
      lr: 0.01
      schedule: inverse
      checkpoints: 40
      width: 256
      classifier_width: 256
  ERM + batch norm: {kind: erm, batch_norm: per_domain, latents: 64, <<: *budget}
  DANN: {kind: dann, alignment: 1, latents: 64, <<: *budget}
  MDAN: {kind: mdan, alignment: 0.02, latents: 64, <<: *budget}
  WBN: {kind: wbn, latents: 64, <<: *budget}
  MCD: {kind: mcd, alignment: 1, latents: 64, <<: *budget}
  M3SDA:
    kind: m3sda
    <<: *budget
    latents: 64
    alignment: 1
    moments: {grid: [5e-4, 0.5]}
  CMSS: {kind: cmss, alignment: 1, latents: 64, <<: *budget}
  LtC-MSDA: {kind: ltc_msda, alignment: 20, latents: 64, <<: *budget}
  T-SVDNet: {kind: t_svdnet, alignment: 1, latents: 64, <<: *budget}
  ERM + entropy:                # iMSDA's entropy term and batch norm, with no VAE
    kind: erm
    <<: *budget
    latents: 64
    alpha_1: 0.1
    batch_norm: per_domain
    entropy_threshold: 0.5
  iMSDA:
    kind: imsda
    <<: *budget
    n_c: 60
    n_s: 4
    alpha_1: 0.1
    alpha_2: 5e-5
    beta: 1
    batch_norm: per_domain
    entropy_threshold: 0.5
    capacity: 15
    flow: sigmoidal
    flow_embedding: 64
published:
  - label: Source only
    source: &paper Kong et al. (ICML 2022), Table 2, with a fine-tuned ResNet-18
    values: {art: 74.9, cartoon: 72.1, photo: 94.5, sketch: 64.7, average: 76.6}
  - label: DANN
    source: *paper
    values: {art: 81.9, cartoon: 77.5, photo: 91.8, sketch: 74.6, average: 81.5}
  - label: MDAN
    source: *paper
    values: {art: 79.1, cartoon: 76.0, photo: 91.4, sketch: 72.0, average: 79.6}
  - label: WBN
    source: *paper
    values: {art: 89.9, cartoon: 89.7, photo: 97.4, sketch: 58.0, average: 83.8}
  - label: MCD
    source: *paper
    values: {art: 88.7, cartoon: 88.9, photo: 96.4, sketch: 73.9, average: 87.0}
  - label: M3SDA
    source: *paper
    values: {art: 89.3, cartoon: 89.9, photo: 97.3, sketch: 76.7, average: 88.3}
  - label: CMSS
    source: *paper
    values: {art: 88.6, cartoon: 90.4, photo: 96.9, sketch: 82.0, average: 89.5}
  - label: LtC-MSDA
    source: *paper
    values: {art: 90.19, cartoon: 90.47, photo: 97.23, sketch: 81.53, average: 89.8}
  - label: T-SVDNet
    source: *paper
    values: {art: 90.43, cartoon: 90.61, photo: 98.5, sketch: 85.49, average: 91.25}
  - label: iMSDA
    source: *paper
    values: {art: 93.75, cartoon: 92.46, photo: 98.48, sketch: 89.22, average: 93.48}
