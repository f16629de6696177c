defaults:
  - hydra: deepkac
  - _self_
  - task: solve
  - trainer: cpu
  - experiment: null

seed: 0
objective: null  # the metric that a sweeper optimises; null is the task's own choice
progress: true

tracking:
  enabled: true
  uri: null  # null is MLFLOW_TRACKING_URI, or else mlflow.db in the working directory
  experiment: deepkac
