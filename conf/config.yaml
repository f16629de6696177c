defaults:
  - hydra: deepkac
  - _self_
  - task: solve
  - trainer: cpu
  - callbacks: null
  - logger: null
  - experiment: null

seed: 0
objective: null  # the metric that a sweeper optimises; null is the task's own choice
progress: true
callbacks: {}  # Lightning's callbacks, each a _target_ under a name of your choice
logger: {}  # its loggers, likewise

tracking:
  enabled: true
  uri: null  # null is MLFLOW_TRACKING_URI, or else mlflow.db in the working directory
  experiment: deepkac
