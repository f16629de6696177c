# For deep_bsde: one augmented LSTM layer, then feed-forward layers.
defaults:
  - default
  - _self_

name: lstm_hybrid
