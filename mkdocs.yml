site_name: graphkit
site_dir: build/manual
use_directory_urls: false  # so the built pages also open straight from the disk
strict: true
not_in_nav: source-*
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

# Adds the README, the API reference and the examples, and makes the navigation.
hooks: [scripts/manual_pages.py]

theme:
  name: readthedocs
  highlightjs: false  # the pages load nothing from other hosts
  navigation_depth: 2
extra_css: [manual.css]

markdown_extensions:
  - pymdownx.highlight: {noclasses: true}
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
