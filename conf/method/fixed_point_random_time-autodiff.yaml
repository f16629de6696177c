# @package _global_
defaults:
  - override /solver: fixed_point_random_time
  - override /network: autodiff
