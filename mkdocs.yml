site_name: parcelle
strict: true
use_directory_urls: false  # So that the site opens from a folder, with no server.
hooks: [scripts/reference.py]
watch: [README.md, CHANGELOG.md]
exclude_docs: "*.py"

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from the network.
  navigation_depth: 3
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

plugins:
  - search

nav:
  - Home: index.md
  - Start:
      - tutorial.md
      - terms.md
      - limits.md
  - Your question:
      - My own disorder: how-to/own-disorder.md
      - One patient: deviations.md
      - Short or incomplete scans: restore.md
      - Another atlas: atlases.md
      - A new site: predict.md
      - A cluster: cluster.md
      - My own model: how-to/own-encoder.md
  - Data:
      - ingest.md
      - images.md
      - phenotypes.md
      - corpus.md
  - Diagnosis:
      - recipes.md
      - finetune.md
      - report.md
  - Platform:
      - pretraining.md
      - sweeps.md
      - models.md
      - python.md
      - deployment.md
  - Measurements:
      - results.md
      - benchmarks.md
  - The papers:
      - methods.md
      - autoencoder.md
      - comparison.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/keys.md
      - configuration.md
  - Project:
      - changelog.md
      - development.md
