# What freezing more of the backbone costs on PACS; give --set data.path=FOLDER
#
# The recipe is that of `pacs-short-sweep`, and was tuned with layer3.
name: pacs-blocks
seeds: [100]
select: last
data:
  kind: images
  path: PACS
  backbone: timm/resnet18.tv_in1k
  size: 128
  finetune: {grid: [true, layer3, layer4, statistics, false]}
  views: 3
  backbone_lr: 0.3
  augment: crop_flip_colour
  crop_scale: 0.7
  target: sketch
methods:
  iMSDA, no VAE:
    kind: imsda
    alpha_1: 0.25
    alpha_2: 0
    steps: 250
    batch_size: 24
    optimizer: adamw
    lr: 1e-3
    dropout: 0
    checkpoints: 1
