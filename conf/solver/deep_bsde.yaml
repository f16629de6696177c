# Deep BSDE, with any of its ten networks. null keeps the solver's default.
_target_: deepkac.DeepBSDE
steps: null
batch: null
dates: null
initial_value: null
original: null
