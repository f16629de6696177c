# @package _global_
# Deep BSDE as Han, Jentzen and E ran it on allen_cahn.
defaults:
  - deep_bsde_original
  - _self_
  - override /pde: allen_cahn

solver:
  steps: 4000
  initial_value: [0.3, 0.5]

optimizer:
  learning_rate: 5e-4
