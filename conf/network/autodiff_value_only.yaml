# For fixed_point_random_time: autodiff, without the gradient's term in the loss.
defaults:
  - default
  - _self_

name: autodiff_value_only
