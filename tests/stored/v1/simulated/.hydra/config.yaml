seed: 0
objective: null
progress: true
tracking:
  enabled: true
  uri: null
  experiment: deepkac
sde:
  _target_: deepkac.particles.catalogue.linear
  theta: null
  beta: null
  sigma: null
  x0: null
  dim: null
particles: 10
steps: 10
substeps: 10
horizon: 5.0
replicates: null
scheme: euler
task:
  _target_: deepkac.pipeline.simulate.SimulateTask
format: npz
trainer:
  _target_: deepkac.pipeline.devices.Devices
  accelerator: cpu
  devices: 1
  threads: 1
  checkpoint_seconds: null
