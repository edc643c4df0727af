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
  Source only: {kind: erm}
  DANN: {kind: dann}
  DANN+BSP: {kind: dann_bsp}
  DAN: {kind: dan}
  MCD: {kind: mcd}
  M3SDA: {kind: m3sda}
  iMSDA, paper's loss: {kind: imsda}
  iMSDA: {kind: imsda, neighbours: 3, entropy_ramp: 0.5}
