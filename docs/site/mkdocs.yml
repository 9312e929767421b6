site_name: jagged
site_description: Keyed jagged tensors and embedding kernels for CPU and GPU
# docs/build gathers the pages there, as they lie in the repository.
docs_dir: ../../build/site/pages
site_dir: ../../build/site/html
strict: true
hooks: [link_names.py]
exclude_docs: links.json

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, search.highlight, content.code.copy]
  palette: {primary: blue grey}

extra_css: [wide.css]

plugins:
  - search:
      separator: '[\s\-:.,()<>]+'

markdown_extensions:
  - attr_list
  - tables
  - pymdownx.superfences
  - pymdownx.highlight:
      extend_pygments_lang: [{name: sycl, lang: cpp}, {name: output, lang: text}]
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub makes, so that a link is good in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

nav:
  - Start:
      - jagged: README.md
      - docs/tutorial.md
      - docs/concepts.md
      - docs/install.md
      - docs/pytorch.md
      - docs/torchrec.md
  - Guides:
      - docs/tensors.md
      - docs/executors.md
      - docs/operators.md
      - docs/lookup.md
      - docs/training.md
      - docs/files.md
      - docs/serving.md
      - docs/sharding.md
      - docs/exchange.md
      - docs/online.md
      - docs/large-tables.md
      - docs/sequences.md
      - docs/other-gpus.md
      - docs/criteo.md
      - docs/dlrm.md
  - Reference:
      - docs/reference.md
      - reference/tensors.md
      - reference/executors.md
      - reference/operators.md
      - reference/tables.md
      - reference/lookup.md
      - reference/training.md
      - reference/files.md
      - reference/interop.md
      - reference/sharding.md
      - reference/core.md
      - docs/errors.md
      - docs/waiting.md
      - docs/formats.md
  - Speed:
      - docs/performance.md
      - docs/gpu-performance.md
  - The project:
      - CHANGELOG.md
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/testing.md
