# @package _global_
# Deep BSDE as Han, Jentzen and E ran it on hjb: Euler paths, float64, two layers of d + 10 for each date.
defaults:
  - override /solver: deep_bsde
  - override /network: per_step
  - override /optimizer: adam

pde:
  dtype: float64

solver:
  original: true
  batch: 64
  dates: 20
  steps: 2000
  initial_value: [0, 1]

optimizer:
  learning_rate: 1e-2
  schedule: constant
