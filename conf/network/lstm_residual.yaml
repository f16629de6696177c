# For deep_bsde: augmented LSTM layers that add to their input.
defaults:
  - default
  - _self_

name: lstm_residual
