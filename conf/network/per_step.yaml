# For deep_bsde: a network for each date, with ReLU and batch normalisation.
defaults:
  - default
  - _self_

name: per_step
