# Office-Caltech-10 SURF features, each domain as the target; give --set data.path=FOLDER
#
# The folder holds amazon_SURF_L10.mat, Caltech10_SURF_L10.mat, dslr_SURF_L10.mat and
# webcam_SURF_L10.mat, from Gong, Shi, Sha and Grauman (CVPR 2012).
name: office-caltech
seeds: 3
data:
  kind: features
  path: office_caltech10_surf
  row_norm: l1
  target: each
methods:
  Source only: {kind: erm}
  ERM + domain scaling: {kind: erm, scale: per_domain}    # every method below is scaled in this way too
  ERM + batch norm: {kind: erm, batch_norm: per_domain}
  ERM + entropy: {kind: erm, alpha_1: 0.1}    # iMSDA's entropy term and batch norm, with no VAE
  iMSDA: {kind: imsda}
