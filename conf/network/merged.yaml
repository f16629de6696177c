# For deep_bsde: one network for all dates, fed t, X, Y and g(X).
defaults:
  - default
  - _self_

name: merged
