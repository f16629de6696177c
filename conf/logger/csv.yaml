# Every batch's losses, in lightning_logs/ of the run's folder.
csv:
  _target_: pytorch_lightning.loggers.CSVLogger
  save_dir: null  # null is the run's folder
