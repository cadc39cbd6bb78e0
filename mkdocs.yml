site_name: weightkinds
site_description: Weighted data and weighted regression in Python. Declare what your weight column means.
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [site.css]
hooks: [docs/mathml.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            filters: ["!^_"]
            extensions: [docs/prompts.py, docs/plain_types.py]
nav:
  - Home: index.md
  - tutorial.md
  - which-weight.md
  - glossary.md
  - other-tools.md
  - How to:
      - how-to/pipeline.md
      - how-to/database.md
      - how-to/scale.md
      - how-to/convert.md
      - how-to/plugin.md
      - how-to/survey.md
      - how-to/experiment.md
      - how-to/pricing.md
      - how-to/cross-validation.md
  - Reference:
      - reference/rules.md
      - reference/tables.md
      - reference/conversions.md
      - reference/scan.md
      - reference/statistics.md
      - reference/effects.md
      - reference/description.md
      - reference/plots.md
      - reference/formulas.md
      - reference/fitters.md
      - reference/command-line.md
      - reference/files.md
      - reference/limits.md
      - reference/api.md
  - About:
      - how-a-fit-works.md
      - reference/benchmarks.md
      - reference/changelog.md
      - reference/architecture.md
