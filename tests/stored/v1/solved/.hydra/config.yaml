seed: 0
objective: null
progress: true
tracking:
  enabled: true
  uri: null
  experiment: deepkac
pde:
  _target_: deepkac.pde.catalogue.hjb
  dim: 2
  horizon: null
  x0: null
  strength: null
  dtype: null
solver:
  _target_: deepkac.FixedPoint
  steps: 4
  paths: 64
  nodes: null
  fits: 4
  batch: null
network:
  _target_: deepkac.Network
  name: null
  width: 8
  depth: null
  activation: null
optimizer:
  _target_: deepkac.Optimizer
  name: null
  learning_rate: null
  schedule: null
  patience: null
task:
  _target_: deepkac.pipeline.solve.SolveTask
effort: quick
tolerance: null
reference: null
trainer:
  _target_: deepkac.pipeline.devices.Devices
  accelerator: cpu
  devices: 1
  threads: 1
  checkpoint_seconds: null
