# @package _global_
defaults:
  - override /solver: multilevel_picard
