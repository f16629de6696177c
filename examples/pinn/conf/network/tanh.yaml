_target_: pinn.tanh_network
_partial_: true
width: 32
