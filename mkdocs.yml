site_name: latent-study
site_description: Ablation studies for domain adaptation and identifiable representation learning
use_directory_urls: false  # so that the pages also open from disk

theme:
  name: material
  font: false  # the site loads nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [style.css]

exclude_docs: |
  /reference/generate.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - Home: index.md
  - Getting started:
      - tutorial.md
      - concepts.md
  - Guide:
      - study-files.md
      - data.md
      - protocols.md
      - methods.md
      - Selection: selection.md
      - statistics.md
      - Reports and models: reports.md
      - latents.md
      - For a paper: paper.md
      - The MLflow UI: mlflow.md
      - GPUs and clusters: clusters.md
      - submitting.md
      - sharing.md
      - records.md
  - Your own code:
      - change-imsda.md
      - Modules and methods: extending.md
      - Scripts and estimators: own-code.md
      - code-versions.md
  - Measured results:
      - Which claims hold: claims.md
      - The sweep: sweep.md
      - Identifiability: identifiability.md
      - Domain adaptation: adaptation.md
      - Benchmark of all methods: benchmark.md
      - speed.md
  - Reference:
      - reference/keys.md
      - reference/commands.md
      - formats.md
      - Architecture: architecture.md
