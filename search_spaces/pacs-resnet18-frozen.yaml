# PACS on frozen ResNet-18 features, for a CPU; give --set data.path=FOLDER
#
# This is not the paper's protocol, which fine-tunes its backbone. `neighbours` adds a term that the
# paper does not have.
name: pacs-resnet18-frozen
seeds: 3
data:
  kind: images
  path: PACS
  backbone: timm/resnet18.a1_in1k
  target: each
methods:
  Source only: {kind: erm, <<: &budget {steps: 500, lr: 0.02}}
  DANN: {kind: dann, <<: *budget}
  DANN+BSP: {kind: dann_bsp, spectral: 1e-7, <<: *budget}
  DAN: {kind: dan, <<: *budget}
  MCD: {kind: mcd, <<: *budget}
  M3SDA: {kind: m3sda, <<: *budget}
  iMSDA, paper's loss: {kind: imsda, <<: *budget}
  iMSDA: {kind: imsda, neighbours: 3, entropy_ramp: 0.5, <<: *budget}
