# The solver's own network. null keeps the solver's default.
_target_: deepkac.Network
name: null
width: null
depth: null
activation: null
