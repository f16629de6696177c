hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: sweep
    subdir: ${hydra.job.num}
  launcher:
    _target_: hydra._internal.core_plugins.basic_launcher.BasicLauncher
  sweeper:
    _target_: hydra._internal.core_plugins.basic_sweeper.BasicSweeper
    max_batch_size: null
    params: null
  help:
    app_name: ${hydra.job.name}
    header: '${hydra.help.app_name} is powered by Hydra.

      '
    footer: 'Powered by Hydra (https://hydra.cc)

      Use --hydra-help to view Hydra specific help

      '
    template: '${hydra.help.header}

      == Configuration groups ==

      Compose your configuration from those groups (group=option)


      $APP_CONFIG_GROUPS


      == Config ==

      Override anything in the config (foo.bar=value)


      $CONFIG


      ${hydra.help.footer}

      '
  hydra_help:
    template: 'Hydra (${hydra.runtime.version})

      See https://hydra.cc for more info.


      == Flags ==

      $FLAGS_HELP


      == Configuration groups ==

      Compose your configuration from those groups (For example, append hydra/job_logging=disabled
      to command line)


      $HYDRA_CONFIG_GROUPS


      Use ''--cfg hydra'' to Show the Hydra config.

      '
    hydra_help: ???
  hydra_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  job_logging:
    version: 1
    root: null
    disable_existing_loggers: false
  env: {}
  mode: MULTIRUN
  searchpath: []
  callbacks:
    sweep:
      _target_: deepkac.pipeline.sweep_callback.SweepCallback
  output_subdir: .hydra
  overrides:
    hydra:
    - hydra.sweep.dir=sweep
    - hydra.mode=MULTIRUN
    task:
    - pde=hjb
    - pde.dim=2
    - effort=quick
    - network.width=8
    - solver.paths=64
    - solver.fits=4
    - solver.steps=4
    - seed=0,1
    - trainer.threads=1
  job:
    name: deepkac
    chdir: false
    override_dirname: effort=quick,network.width=8,pde.dim=2,pde=hjb,seed=0,1,solver.fits=4,solver.paths=64,solver.steps=4,trainer.threads=1
    id: ???
    num: ???
    config_name: config
    env_set: {}
    env_copy: []
    config:
      override_dirname:
        kv_sep: '='
        item_sep: ','
        exclude_keys: []
  runtime:
    version: 1.3.8
    version_base: '1.3'
    cwd: /study
    config_sources:
    - path: hydra.conf
      schema: pkg
      provider: hydra
    - path: /deepkac/conf
      schema: file
      provider: main
    - path: ''
      schema: structured
      provider: schema
    output_dir: ???
    choices:
      experiment: null
      trainer: cpu
      task: solve
      optimizer: default
      network: default
      solver: fixed_point
      pde: hjb
      hydra: deepkac
      hydra/env: default
      hydra/callbacks: null
      hydra/job_logging: none
      hydra/hydra_logging: none
      hydra/hydra_help: default
      hydra/help: default
      hydra/sweeper: basic
      hydra/launcher: basic
      hydra/output: default
  verbose: false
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
