site_name: opwire
site_dir: build/site
strict: true
use_directory_urls: false  # So that the site also works from a folder.
hooks: [tools/docs_site.py]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: readthedocs
  highlightjs: false  # It would be loaded from another host.

markdown_extensions:
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # As GitHub's.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [client, server, kernels]
          options:
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            filters: ["!^_"]
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

not_in_nav: /source/
nav:
  - index.md
  - Using it:
      - client.md
      - Operators: operators.md  # tools/docs_site.py adds the pages of docs/operators/.
      - torch.md
      - plugins.md
      - other-clients.md
      - api.md
      - performance.md
  - Running it:
      - server.md
      - operations.md
      - deployment.md
      - gpu-check.md
  - Working on it:
      - contributing.md
      - architecture.md
      - protocol.md
      - adding-an-operator.md
      - testing.md
