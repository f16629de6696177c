# @package _global_
defaults:
  - override /solver: deep_bsde
  - override /network: per_step_residual
