# For deep_bsde: merged, with residual layers.
defaults:
  - default
  - _self_

name: merged_residual
