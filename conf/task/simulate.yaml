# @package _global_
defaults:
  - /sde: linear
  - /simulation: default

task:
  _target_: deepkac.pipeline.SimulateTask

format: npz  # or parquet or csv
