# iMSDA's Table 6: n_s on PACS, of 64 latents in all, for a GPU; give --set data.path=FOLDER
name: pacs-n-s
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
    n_s: {grid: [2, 4, 8]}
    alpha_1: 0.1
    alpha_2:                    # 0 is the control, which has no VAE term
      given: n_s
      grid: {2: [5e-5], 4: [0, 5e-5], 8: [5e-5]}
    beta: 1
    batch_norm: per_domain
    entropy_threshold: 0.5
    capacity: 15
    flow: sigmoidal
    flow_embedding: 64
