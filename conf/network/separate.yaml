# For backward, fixed_point_random_time: one network for u and another for its gradient.
defaults:
  - default
  - _self_

name: separate
