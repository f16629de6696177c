# @package _global_
defaults:
  - override /solver: backward
  - override /network: autodiff
