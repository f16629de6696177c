# @package _global_
defaults:
  - /sde: linear
  - /estimator: corrected
  - /simulation: default

task:
  _target_: deepkac.pipeline.EstimateTask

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
  date_format: null  # strftime's codes, or excel, unix, unix_ms or number
  row_order: null  # oldest_first, newest_first or any
  exact_ids: null  # true if ids that differ in letter case are always two units, false if never
  decimal: null
  missing: null  # more marks for no value, as in 'data.missing=[-999]'
  separator: null
  header: null  # the line of the names, counted from 1, or 0 for none
  encoding: null
  member: null  # the file to read, in an archive of several
