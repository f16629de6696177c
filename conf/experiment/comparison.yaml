# @package _global_
# Every solver with each of its networks (the `method` group), on the seven equations of Chan-Wai-Nam, Mikael
# and Warin. Words on the command line narrow it: pde=hjb,cir 'method=glob(backward*)' effort=quick
defaults:
  - /method: fixed_point

tracking:
  experiment: comparison

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      pde: default_risk,barenblatt,hjb,oscillating_square,non_lipschitz,cir,oscillating_inverse
      method: glob(*)
