site_name: jaxmk
site_description: Learning from Markov chain samples with kernels, on JAX
theme:
  name: readthedocs
  highlightjs: false
  navigation_depth: 2
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            inherited_members: false
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: false
            show_source: false
            show_submodules: false
            docstring_options:
              warn_missing_types: false
nav:
  - index.md
  - Identify and control:
      - identification.md
      - control.md
  - Build a chain or a learner:
      - chains.md
      - finite-chains.md
      - sampling.md
      - kernels.md
      - learners.md
      - streams.md
      - moments.md
      - extending.md
  - Bound the error:
      - inference.md
      - bounds.md
      - theory.md
  - Tune over many seeds:
      - tuning.md
      - studies.md
      - devices.md
  - Find slow dynamics:
      - dynamics.md
  - Forecast series:
      - forecasting.md
  - Read files, and move from other libraries:
      - files.md
      - migrating.md
  - Reference:
      - solvers.md
      - format.md
      - papers.md
      - corrections.md
      - benchmarks.md
      - limits.md
      - architecture.md
  - API:
      - reference/identification.md
      - reference/control.md
      - reference/chains.md
      - reference/kernels.md
      - reference/learners.md
      - reference/tuning.md
      - reference/studies.md
      - reference/forecasting.md
      - reference/dynamics.md
      - reference/inference.md
      - reference/theory.md
      - reference/bounds.md
      - reference/sklearn.md
