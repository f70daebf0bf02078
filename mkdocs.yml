site_name: parcelle
strict: true
use_directory_urls: false  # So that the site opens from a folder, with no server.
hooks: [scripts/reference.py]
watch: [platform, README.md, CHANGELOG.md]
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
  - mkdocstrings:
      handlers:
        python:
          paths: [platform]
          options:
            docstring_section_style: list
            heading_level: 3
            line_length: 100
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Terms: terms.md
  - How to:
      - how-to/few-labels.md
      - how-to/new-site.md
      - how-to/cluster.md
      - how-to/own-encoder.md
  - Data:
      - ingest.md
      - phenotypes.md
      - images.md
      - atlases.md
      - corpus.md
  - Models:
      - pretraining.md
      - configuration.md
      - models.md
      - methods.md
      - autoencoder.md
      - restore.md
      - sweeps.md
      - plugins.md
  - Diagnosis:
      - finetune.md
      - recipes.md
      - report.md
      - predict.md
      - benchmark-suites.md
  - Running:
      - python.md
      - outputs.md
      - cluster.md
      - deployment.md
  - Measurements:
      - results.md
      - comparison.md
      - ablations.md
      - benchmarks.md
  - Reference:
      - reference/commands.md
      - reference/keys.md
      - reference/python.md
  - Project:
      - changelog.md
      - development.md
