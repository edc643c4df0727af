name: features
seeds: 3
data: {kind: images, path: PACS, backbone: timm/resnet18.a1_in1k, target: each}
methods:
  iMSDA:
    kind: imsda
    steps: 500
    lr: 0.02
    checkpoints: 4
    alpha_2: {grid: [1e-5, 5e-5, 1e-4, 5e-4]}
    n_s: {grid: [2, 4, 8]}
