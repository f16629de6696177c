# For deep_bsde: LSTM layers, fed t and X.
defaults:
  - default
  - _self_

name: lstm
