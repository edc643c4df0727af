# PACS on frozen DINOv2-small features, for a CPU; give --set data.path=FOLDER
#
# This is not the paper's protocol, which fine-tunes its backbone. `neighbours` adds a term that the
# paper does not have.
name: pacs-dinov2
seeds: 3
data:
  kind: images
  path: PACS
  backbone: facebook/dinov2-small
  target: each
methods:
  Source only: {kind: erm, <<: &budget {steps: 500, lr: 0.02}}
  iMSDA, paper's loss: {kind: imsda, <<: *budget}
  iMSDA: {kind: imsda, neighbours: 3, entropy_ramp: 0.5, <<: *budget}
