# `make docs` builds the manual into site/. docs/site/hooks.py gathers the pages.
site_name: leakgrid
site_description: Privacy audits and benchmarks for machine-learning models
strict: true
use_directory_urls: false
hooks: [docs/site/hooks.py]
watch: [README.md, results]

theme:
  name: readthedocs
  highlightjs: false # It would be fetched from another host.
extra_css: [docs/site/style.css]

markdown_extensions:
  - toc: { permalink: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - docs/concepts.md
  - docs/standard.md
  - Guides:
      - docs/grids.md
      - docs/release.md
      - docs/audit.md
      - docs/gate.md
      - docs/report.md
      - docs/tabular.md
      - docs/classifiers.md
      - docs/language-models.md
      - docs/own-network.md
      - docs/defenses.md
      - docs/dp-training.md
      - docs/extending.md
  - Methods:
      - docs/verdicts.md
      - docs/membership.md
      - docs/inversion.md
      - docs/extraction.md
      - docs/exposure.md
      - docs/dp-sgd.md
      - docs/pate.md
  - Reference:
      - docs/commands.md
      - docs/settings.md
      - docs/columns.md
      - docs/targets.md
      - docs/own-models.md
      - docs/data.md
  - Results: # The hooks add every leaderboard of results/ here.
      - docs/speed.md
  - Development:
      - docs/architecture.md
      - docs/contributing.md
      - CHANGELOG.md
