site_name: Retrodict
theme: readthedocs
strict: true
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            merge_init_into_class: true
            docstring_options: {warnings: false}
nav:
  - index.md
  - Start:
      - scipy.md
      - models.md
      - derivatives.md
      - loops.md
      - command.md
  - Equations:
      - odes.md
      - events.md
      - equations.md
      - gradient-methods.md
      - large-models.md
      - ensembles.md
  - Fits:
      - fitting.md
      - tables.md
      - uncertainty.md
      - biology.md
      - frameworks.md
  - Meshes:
      - solids.md
      - materials.md
      - contact.md
      - vibration.md
      - energies.md
      - adjoint-by-hand.md
  - physika.md
  - gpu.md
  - Reference:
      - validity.md
      - limits.md
      - benchmarks.md
      - api.md
  - Development:
      - architecture.md
      - contributing.md
