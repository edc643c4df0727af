# Office-Caltech-10 SURF features, one source at a time; give --set data.path=FOLDER
#
# The folder is that of the study office-caltech. All rows are scored on the same held-out 30%.
name: office-caltech-pairs
seeds: 3
data:
  kind: features
  path: office_caltech10_surf
  row_norm: l1
  sources: each
  target: each
  target_holdout: 0.3
names: {amazon_SURF_L10: A, Caltech10_SURF_L10: C, dslr_SURF_L10: D, webcam_SURF_L10: W}
methods:
  Source only: {kind: erm}
  ERM + domain scaling: {kind: erm, scale: per_domain}    # as the next two are scaled
  ERM + entropy: {kind: erm, alpha_1: 0.1}
  iMSDA: {kind: imsda}
  Upper bound: {kind: erm, train_on: target}
