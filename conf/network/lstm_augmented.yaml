# For deep_bsde: LSTM layers, also fed Y and g(X).
defaults:
  - default
  - _self_

name: lstm_augmented
