# Heart disease at four hospitals, each as the target; give --set data.path=FOLDER
#
# The folder holds the four processed.*.data files of the UCI Heart Disease data (Janosi,
# Steinbrunn, Pfisterer and Detrano; CC BY 4.0). They have no header, and ? is a missing value.
name: heart-disease
seeds: 3
data:
  kind: table
  path: heart_disease
  label: 14
  positive_above: 0
  categorical: [3, 7, 11, 13]     # chest pain, resting ECG, slope and thal
  target: each
methods:
  Source only:
    kind: erm
    <<: &budget {width: 32, classifier_width: 0, steps: 300}
  ERM + domain scaling: {kind: erm, scale: per_domain, <<: *budget}
  # The share of patients with the disease differs between hospitals, and batch norm per domain
  # would erase that.
  DANN: {kind: dann, batch_norm: pooled, <<: *budget}
  ERM + entropy: {kind: erm, alpha_1: 0.1, batch_norm: pooled, <<: *budget}
  iMSDA: {kind: imsda, batch_norm: pooled, <<: *budget}
