# iMSDA's Table 5: each loss term on Office-Home, for a GPU; give --set data.path=FOLDER
#
# For frozen features on a CPU, add --set data.finetune=false --set methods.iMSDA.steps=1000
# --set methods.iMSDA.checkpoints=4.
name: office-home-loss-terms
seeds: 3
data:
  kind: images
  path: OfficeHome
  backbone: torchvision/resnet50
  finetune: true
  backbone_lr: 0.1
  target: each
methods:
  iMSDA:
    kind: imsda
    steps: 40000
    batch_size: 96
    lr: 0.01
    schedule: inverse
    checkpoints: 40
    width: 4096
    classifier_width: 0
    n_c: 124
    n_s: 4
    alpha_1: {grid: [0, 0.1]}
    alpha_2: {grid: [0, 1e-4]}
    beta: 1
    batch_norm: per_domain
    entropy_threshold: 0.5
    capacity: 35
    flow: sigmoidal
    flow_embedding: 64
