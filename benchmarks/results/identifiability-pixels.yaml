# docs/identifiability.md: the pixels of shapes
studies: [shapes-latents]
output: built/identifiability-pixels
tables:
  pixels: {rows: [n_s], metric: [mcc, mcc_within, r2], digits: 2}
