# docs/adaptation.md: when the VAE matters
studies: [shapes]
output: built/adaptation-shapes
tables:
  shapes: {rows: [label_shift, method], columns: [style_signal], where: {n_s: 2, label_shift: [0, 0.8]}}
