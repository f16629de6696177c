# For fixed_point: learned features of x under a small trunk.
defaults:
  - default
  - _self_

name: structured
