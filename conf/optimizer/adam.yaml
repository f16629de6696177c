# Adam. By default its rate is halved whenever the loss gains less than 5% in `patience` steps.
defaults:
  - default
  - _self_

name: adam
