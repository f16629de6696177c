# @package _global_
defaults:
  - /sde: linear
  - /simulation: default

task:
  _target_: deepkac.pipeline.simulate.SimulateTask

format: npz  # or parquet or csv
