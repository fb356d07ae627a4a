site_name: stfmetrics
site_description: PyTorch metrics that score spatiotemporal forecasts for each lead time

# Pages link to each other as files, so the site opens from the disk too.
use_directory_urls: false

theme:
  name: readthedocs
  # Pygments colours the code, so that the site loads nothing from elsewhere.
  highlightjs: false
  navigation_depth: 2
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences

hooks: [docs/reference_pages.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: ["docs/reference_pages.py:OurDocstrings"]
            # A score's docstring also lists options that it passes on to its base class.
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Scoring:
      - Inputs and options: options.md
      - Regions and intervals: regions-and-intervals.md
      - Maps of the error: maps.md
      - Ensembles and probabilities: ensembles.md
      - Scores as losses: losses.md
      - Writing your own score: own-score.md
  - Running:
      - Lightning: lightning.md
      - Many GPUs: clusters.md
      - Scoring files: files.md
      - How files are read: reading.md
  - Presenting:
      - Figures and tables: figures.md
      - Results and reports: results.md
  - Fields:
      - Global weather: weather.md
      - Sea ice: sea-ice.md
      - Rain downscaling: rainnet.md
      - Comparing with a paper: papers.md
      - Moving from other code: migrating.md
  - Reference:
      - Every score: scores.md
      - Speed: speed.md
      - Compiling: compiling.md
      - Architecture: architecture.md
