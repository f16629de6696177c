hydra:
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: stopped_sweep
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
    - hydra.sweep.dir=stopped_sweep
    - hydra.mode=MULTIRUN
    task:
    - pde=hjb
    - pde.dim=2
    - effort=quick
    - network.width=8
    - solver.paths=64
    - solver.fits=4
    - solver.steps=40
    - trainer.checkpoint_seconds=0.2
    - seed=0
    - trainer.threads=1
  job:
    name: deepkac
    chdir: false
    override_dirname: effort=quick,network.width=8,pde.dim=2,pde=hjb,seed=0,solver.fits=4,solver.paths=64,solver.steps=40,trainer.checkpoint_seconds=0.2,trainer.threads=1
    id: '0'
    num: 0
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
    output_dir: /study/stopped_sweep/0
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
