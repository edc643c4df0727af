# What changes between men, women, boys and girls who say a vowel; give --set data.path=FILE
#
# The table has the columns domain, label, dur, f0, f1, f2 and f3. All domains are scaled together,
# since scaling each one would remove what is to be found. Nothing here was tuned.
name: vowels
seeds: 5
select: last
data: {kind: table, path: vowels.csv, target: girls, scale: pooled}
methods:
  iMSDA:
    kind: imsda
    alpha_2: {grid: [0, 5e-5]}    # 0 is the control, which has no VAE term
    checkpoints: 1
  iMSDA, strong VAE:            # as many latents as features, and nothing else that adapts
    {kind: imsda, n_c: 4, n_s: 1, alpha_1: 0, alpha_2: 1, beta: 0.1, batch_norm: none, dropout: 0, checkpoints: 1}
  Natural gradient:
    kind: imsda_natural
    n_s: {grid: [1, 2, 3]}
    depth: 2
    steps: 300
    batch_size: 512
    checkpoints: 1
