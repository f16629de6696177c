# @package _global_
defaults:
  - /pde: hjb
  - /solver: fixed_point
  - /network: default
  - /optimizer: default

task:
  _target_: deepkac.pipeline.SolveTask

effort: null  # quick, default or thorough
tolerance: null
reference: null  # null is what the equation knows; multilevel_picard computes a value for any equation
