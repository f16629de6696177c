defaults:
  - override job_logging: none
  - override hydra_logging: none

job:
  name: deepkac
  chdir: false

# With microseconds, so that runs started together get folders of their own.
run:
  dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
sweep:
  dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}

callbacks:
  run:
    _target_: deepkac.pipeline.RunCallback
  sweep:
    _target_: deepkac.pipeline.SweepCallback
