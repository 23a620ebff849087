# The manual as a site, which .ci/run site builds. It loads nothing from other hosts.
site_name: Gradwire
site_dir: build/site
use_directory_urls: false
strict: true
hooks: [scripts/site_pages.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /repository/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-.,:()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [wrappers/python]
          options:
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            extensions: [scripts/site_fields.py]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_labels: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Overview: index.md
  - tutorial.md
  - installing.md
  - Recipes:
      - recipes/large-model.md
      - recipes/lora.md
      - recipes/recommender.md
      - recipes/several-hosts.md
      - recipes/resuming.md
      - recipes/stuck-job.md
  - Explanations:
      - explanations/step.md
      - explanations/sharding.md
      - explanations/schedules.md
      - explanations/numerics.md
      - performance.md
  - PyTorch reference:
      - pytorch.md
      - full-sharding.md
      - tables.md
      - pipelines.md
      - frameworks.md
      - backend.md
  - General reference:
      - optimizers.md
      - checkpoints.md
      - formats.md
      - settings.md
      - clusters.md
      - failures.md
      - gpu.md
  - Languages:
      - Python: python.md
      - Rust: rust.md
      - Julia: julia.md
      - C: c.md
  - API:
      - api/torch.md
      - api/frameworks.md
      - api/gradwire.md
      - C: reference.md
  - Project:
      - explanations/architecture.md
      - contributing.md
      - repository/CHANGELOG.md
