# Fine-tuning on PACS at a size that a CPU can train, one seed; give --set data.path=FOLDER
#
# This is not the paper's recipe, which is the study `pacs`. The paper has no `entropy_ramp`. The
# recipe was tuned for iMSDA, with target labels on seed 10.
name: pacs-finetune-small
seeds: 1
data:
  kind: images
  path: PACS
  backbone: timm/resnet18.a1_in1k
  size: 128
  finetune: true
  backbone_lr: 0.15
  augment: crop_flip_colour
  crop_scale: 0.7
  target: sketch
methods:
  iMSDA + ramp:
    kind: imsda
    <<: &recipe
      steps: 700
      batch_size: 30
      optimizer: adamw
      lr: 3e-3
      checkpoints: 2
      alpha_1: 0.3
      entropy_threshold: 0.5
      dropout: 0
      entropy_ramp: 0.5
  ERM + entropy + ramp: {kind: erm, <<: *recipe}    # the control
