# PACS on frozen DINOv2-small features, for a CPU; give --set data.path=FOLDER
#
# This is not the paper's protocol, which fine-tunes its backbone. "+ extras" adds terms that are
# not in the paper, with the weights that each method was tuned to in pacs-resnet18-frozen.
name: pacs-dinov2
seeds: 3
data:
  kind: images
  path: PACS
  backbone: facebook/dinov2-small
  target: each
methods:
  Source only: {kind: erm, <<: &budget {steps: 500, lr: 0.02}}
  # Every method from here on is scaled by domain.
  ERM + domain scaling: {kind: erm, scale: per_domain, <<: *budget}
  ERM + entropy: {kind: erm, alpha_1: 0.1, <<: *budget}    # iMSDA's control
  iMSDA: {kind: imsda, <<: *budget}
  ERM + extras:
    kind: erm
    <<: &extras {alpha_1: 0.1, class_balance: 0, neighbours: 5, entropy_ramp: 0.5, <<: *budget}
  iMSDA + extras: {kind: imsda, class_balance: 1, <<: *extras}
