# iMSDA's Table 3: Office-Home with a fine-tuned ResNet-50, for a GPU; give --set data.path=FOLDER
#
# The paper reports the best of 40 checkpoints on target labels, which is the report's oracle.
#
# The baselines' default weights suit frozen features, so this study takes their papers' weights, as
# they stand in the public code named below. None of them is tuned or measured here.
#   DANN and BSP: a reversed gradient that rises to 1, and 1e-4 on the singular values
#     (thuml/Batch-Spectral-Penalization).
#   DAN: 1 on the MMD (thuml/Transfer-Learning-Library).
#   MCD: 1 on the discrepancy (mil-tokyo/MCD_DA). It is a mean over the classes, and
#     Transfer-Learning-Library raises it to 30 for Office-Home's 65, so both values get a row.
#   M3SDA: 1 on the discrepancy and 5e-4 on the moments (M3SDA/code_MSDA_digit in
#     VisionLearningGroup/VisionLearningGroup.github.io). KaiyangZhou/Dassl.pytorch has 0.5 on
#     the distance that is used here, so both values get a row.
#   DCTN and MIAN-γ: the weights of their authors' code.
name: office-home
seeds: 3
data:
  kind: images
  path: OfficeHome
  backbone: torchvision/resnet50
  finetune: true
  backbone_lr: 0.1
  target: each
methods:
  Source only:
    kind: erm
    latents: 128
    <<: &budget
      steps: 40000
      batch_size: 96
      lr: 0.01
      schedule: inverse
      checkpoints: 40
      width: 4096
      classifier_width: 0
  ERM + batch norm: {kind: erm, batch_norm: per_domain, latents: 128, <<: *budget}
  DANN: {kind: dann, alignment: 1, latents: 128, <<: *budget}
  DANN+BSP: {kind: dann_bsp, alignment: 1, spectral: 1e-4, latents: 128, <<: *budget}
  DAN: {kind: dan, alignment: 1, latents: 128, <<: *budget}
  MCD: {kind: mcd, alignment: {grid: [1, 30]}, latents: 128, <<: *budget}
  M3SDA:
    kind: m3sda
    <<: *budget
    latents: 128
    alignment: 1
    moments: {grid: [5e-4, 0.5]}
  DCTN: {kind: dctn, alignment: 1, latents: 128, <<: *budget}
  MIAN-γ: {kind: mian, alignment: 0.2, spectral: 1e-4, latents: 128, <<: *budget}
  ERM + entropy:                # iMSDA's entropy term and batch norm, with no VAE
    kind: erm
    <<: *budget
    latents: 128
    alpha_1: 0.1
    batch_norm: per_domain
    entropy_threshold: 0.5
  iMSDA:
    kind: imsda
    <<: *budget
    n_c: 124
    n_s: 4
    alpha_1: 0.1
    alpha_2: 1e-4
    beta: 1
    batch_norm: per_domain
    entropy_threshold: 0.5
    capacity: 35
    flow: sigmoidal
    flow_embedding: 64
published:
  - label: Source only
    source: &paper Kong et al. (ICML 2022), Table 3, with a fine-tuned ResNet-50
    values: {art: 64.58, clipart: 52.32, product: 77.63, real: 80.7, average: 68.81}
  - label: DANN
    source: *paper
    values: {art: 64.26, clipart: 58.01, product: 76.44, real: 78.8, average: 69.38}
  - label: DANN+BSP
    source: *paper
    values: {art: 66.1, clipart: 61.03, product: 78.13, real: 79.92, average: 71.29}
  - label: DAN
    source: *paper
    values: {art: 68.28, clipart: 57.92, product: 78.45, real: 81.93, average: 71.64}
  - label: MCD
    source: *paper
    values: {art: 67.84, clipart: 59.91, product: 79.21, real: 80.93, average: 71.97}
  - label: M3SDA
    source: *paper
    values: {art: 66.22, clipart: 58.55, product: 79.45, real: 81.35, average: 71.39}
  - label: DCTN
    source: *paper
    values: {art: 66.92, clipart: 61.82, product: 79.2, real: 77.78, average: 71.43}
  - label: MIAN-γ
    source: *paper
    values: {art: 69.88, clipart: 64.2, product: 80.87, real: 81.49, average: 74.11}
  - label: iMSDA
    source: *paper
    values: {art: 75.4, clipart: 61.4, product: 83.5, real: 84.47, average: 76.19}
