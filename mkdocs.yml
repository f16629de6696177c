site_name: deepkac
use_directory_urls: false  # so that the site opens from its files
strict: true
theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from another host
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            show_signature_annotations: false
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
nav:
  - index.md
  - First jobs: [example-basket.md, example-control.md, example-memory.md, example-pinn.md]
  - How to:
      - own-equation.md
      - own-process.md
      - solution.md
      - solvers.md
      - own-solver.md
      - particles.md
      - reading-files.md
      - fitting.md
      - own-estimator.md
      - pipeline.md
      - sweeps.md
      - tracking.md
      - slurm.md
      - gpu.md
  - Reference:
      - reference/pde.md
      - reference/solvers.md
      - reference/particles.md
      - reference/core.md
      - reference/catalogue.md
      - notation.md
      - formats.md
      - architecture.md
  - Mathematics and benchmarks:
      - error-bar.md
      - mathematics.md
      - published-solvers.md
      - equations.md
      - estimators.md
      - benchmarks.md
      - particle-benchmarks.md
