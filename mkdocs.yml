# `make docs` builds the site into site/. It fetches nothing, and works from file://.
site_name: bcopt
site_description: Bayesian network classifiers learned by mixed-integer programming
strict: true
validation:
  anchors: warn
  unrecognized_links: warn
hooks:
  - docs/site/hooks.py
exclude_docs: |
  *.py
  __pycache__/

# The hooks add the reference, and any page that is not listed here.
nav:
  - index.md
  - tutorial.md
  - Methods:
      - model.md
      - formulations.md
      - solver-log.md
      - catalogue.md
  - Research and prediction:
      - structures.md
      - networks.md
      - classifiers.md
      - studies.md
  - Files and the shell:
      - files.md
      - model-file.md
      - command-line.md
  - More:
      - benchmarks.md
      - comparison.md
      - architecture.md
  - Reference:
      - api.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
extra:
  generator: false
  polyfills: [site/iframe-worker.js]
extra_css:
  - site/style.css

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub gives, so that a link works in the plain file too.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search:
      # Split at dots and brackets too, so that "lazy" finds `m.lazy(rule)`.
      separator: '[\s\-.,()\[\]]+'
  - offline
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warn_missing_types: false}
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
