# docs/latents.md: the vowels
studies: [{file: vowels, set: [data.path=vowels.csv]}]
output: built/latents
tables:
  vowels:
    rows: [method]
    metric: [domain_from_content, domain_from_style, label_from_content, label_from_style]
    where: {alpha_2: 5e-5, n_s: 1}
