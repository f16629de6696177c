choices:
  sde: linear
  estimator: corrected
  simulation: default
  task: estimate
  trainer: cpu
seed: 0
objective: null
progress: true
tracking:
  enabled: true
  uri: null
  experiment: deepkac
sde:
  _target_: deepkac.particles.catalogue.linear
  theta: -0.5
  beta: 1.0
  sigma: 1.0
  x0: null
  dim: null
estimator:
  _target_: deepkac.Estimator
  name: corrected
particles: 10
steps: 10
substeps: 10
horizon: 5.0
replicates: null
scheme: euler
task:
  _target_: deepkac.pipeline.estimate.EstimateTask
fixed: null
errors: null
history: null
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
trainer:
  _target_: deepkac.pipeline.devices.Devices
  accelerator: cpu
  devices: 1
  threads: 1
  checkpoint_seconds: null
