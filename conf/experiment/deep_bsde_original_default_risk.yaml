# @package _global_
# Deep BSDE as Han, Jentzen and E ran it on default_risk.
defaults:
  - deep_bsde_original
  - _self_
  - override /pde: default_risk

solver:
  dates: 40
  steps: 6000
  initial_value: [40, 50]

optimizer:
  learning_rate: 8e-3
