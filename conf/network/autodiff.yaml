# For backward, fixed_point_random_time: one network for u, differentiated for its gradient.
defaults:
  - default
  - _self_

name: autodiff
