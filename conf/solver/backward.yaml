# Deep backward dynamic programming. null keeps the solver's default.
_target_: deepkac.Backward
steps_per_date: null
batch: null
dates: null
