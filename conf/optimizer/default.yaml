# The solver's own optimizer. null keeps the solver's default.
_target_: deepkac.Optimizer
name: null
learning_rate: null
schedule: null
patience: null
