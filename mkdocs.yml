site_name: stfmetrics
site_description: PyTorch metrics that score spatiotemporal forecasts for each lead time

# Pages link to each other as files, so the site opens from the disk too.
use_directory_urls: false

exclude_docs: |
  *.py
  __pycache__/

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start here: index.md
  - Tasks:
      - Lightning: lightning.md
      - Many GPUs: clusters.md
      - Scoring files: files.md
      - How files are read: reading.md
      - Results and reports: results.md
      - Regions, intervals and ensembles: regions-and-intervals.md
      - Writing your own score: own-score.md
      - Moving from other code: migrating.md
  - Fields:
      - Comparing with a paper: papers.md
      - Sea ice: sea-ice.md
      - Rain downscaling: rainnet.md
  - Reference:
      - Every score: scores.md
      - Speed: speed.md
      - Compiling: compiling.md
      - Architecture: architecture.md
