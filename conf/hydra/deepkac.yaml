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
  sweep:
    _target_: deepkac.pipeline.sweep.SweepCallback

help:
  template: |
    deepkac solves semilinear PDEs, and simulates and estimates McKean-Vlasov equations.

    == Usage ==
    deepkac [GROUP=CHOICE ...] [KEY=VALUE ...]     one run, such as: pde=hjb pde.dim=10 effort=quick
    deepkac -m KEY=A,B ...                         a sweep over every combination
    deepkac --config-dir DIR ...                   with your own YAML files beside the built-in ones
    deepkac resume FOLDER                          continue a run or a sweep that was stopped
    deepkac repeat FOLDER|RUN_ID [KEY=VALUE ...]   run the same configuration again
    deepkac report FOLDER                          a sweep's tables and plots
    deepkac ui [URI] [--port PORT]                 MLflow's interface, on 127.0.0.1

    == Groups ==
    $APP_CONFIG_GROUPS
    == Configuration (null is the default that Python gives) ==
    $CONFIG
