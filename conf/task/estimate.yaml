# @package _global_
defaults:
  - /sde: linear
  - /estimator: corrected
  - /simulation: default

task:
  _target_: deepkac.pipeline.estimate.EstimateTask

# null keeps the default of deepkac.fit.
fixed: null  # parameters that keep the values in sde, as in 'fixed=[beta,sigma]'
errors: null  # time or independent
history: null  # auto, entry or unknown

# The options of deepkac.read_paths. Without a path, the data are simulated from sde.
data:
  path: null
  time: null
  id: null
  columns: null
  dt: null
  time_unit: null
  replicate: null
  layout: null
  date_format: null
  decimal: null
  encoding: null
