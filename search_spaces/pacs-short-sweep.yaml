# alpha_2 and n_s on PACS with only the last block fine-tuned; give --set data.path=FOLDER
#
# The values are those of the iMSDA paper, and 0 is the control. The recipe is that of `pacs-short`,
# with fewer blocks and steps.
name: pacs-short-sweep
seeds: [100]
select: last
data:
  kind: images
  path: PACS
  backbone: timm/resnet18.tv_in1k
  size: 128
  finetune: layer4
  views: 3
  backbone_lr: 0.3
  augment: crop_flip_colour
  crop_scale: 0.7
  target: sketch
methods:
  iMSDA:
    kind: imsda
    n_s: {grid: [2, 4, 8]}
    alpha_2:
      given: n_s
      grid: {2: [5e-5], 4: [0, 1e-5, 5e-5, 1e-4, 5e-4], 8: [5e-5]}
    alpha_1: 0.25
    steps: 250
    batch_size: 24
    optimizer: adamw
    lr: 1e-3
    dropout: 0
    checkpoints: 1
