# docs/identifiability.md: ERM-ICA
studies: [erm-ica, erm-ica-limits]
output: built/identifiability-tasks
tables:
  tasks:
    study: erm-ica
    rows: [task, method]
    columns: [latents, tasks]
    where: {latents: [16, 50], method: [ERM, ERM-ICA, "ERM-ICA, tuned", IC-ERM, FastICA on x]}
    digits: 2
    spread: false
  limits:
    study: erm-ica-limits
    rows: [method]
    columns: [task, samples]
    where:
      method:
        - ERM-ICA, more steps
        - IC-ERM
        - Invertible
        - Invertible without supervision
        - Invertible without independence
        - Invertible, one ICA step
    title: MCC with 50 latents and 50 tasks
    digits: 2
    spread: false
