# For deep_bsde: a residual network for each date, also fed Y and g(X).
defaults:
  - default
  - _self_

name: per_step_residual
