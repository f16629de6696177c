# For deep_bsde: a network for each date, with ELU.
defaults:
  - default
  - _self_

name: per_step_elu
