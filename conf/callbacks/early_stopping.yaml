# Ends training once the loss stops falling. The interval is then that of the network as it stands.
early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: loss
  patience: 10  # batches of steps
