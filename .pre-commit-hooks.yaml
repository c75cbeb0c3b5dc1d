- id: accelpick-check
  name: accelpick check
  description: Check that the pinned packages run on the described machines.
  entry: accelpick check
  language: python
  language_version: python3.15
  # The conda extra reads pixi.lock.
  additional_dependencies: [".[conda]"]
  files: (^|/)(uv\.lock|poetry\.lock|pixi\.lock|pylock(\.[^./]+)?\.toml|requirements[^/]*\.txt)$
  require_serial: true
