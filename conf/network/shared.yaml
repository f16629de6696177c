# For backward, fixed_point_random_time: one network that puts out u and its gradient.
defaults:
  - default
  - _self_

name: shared
