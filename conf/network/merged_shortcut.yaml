# For deep_bsde: merged, with the inputs fed again to each layer.
defaults:
  - default
  - _self_

name: merged_shortcut
