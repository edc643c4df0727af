# iMSDA's Table 4: each loss term on PACS, for a GPU; give --set data.path=FOLDER
name: pacs-loss-terms
seeds: 3
data:
  kind: images
  path: PACS
  backbone: torchvision/resnet18
  finetune: true
  backbone_lr: 0.1
  target: each
methods:
  iMSDA:
    kind: imsda
    steps: 100000
    batch_size: 48
    lr: 0.01
    schedule: inverse
    checkpoints: 40
    width: 256
    classifier_width: 256
    n_c: 60
    n_s: 4
    alpha_1: {grid: [0, 0.1]}
    alpha_2: {grid: [0, 5e-5]}
    beta: 1
    batch_norm: per_domain
    entropy_threshold: 0.5
    capacity: 15
    flow: sigmoidal
    flow_embedding: 64
