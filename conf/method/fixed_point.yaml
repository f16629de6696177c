# @package _global_
defaults:
  - override /solver: fixed_point
