# Multilevel Picard: one value, and no network. null keeps the solver's default.
_target_: deepkac.MultilevelPicard
levels: null
samples: null
replicates: null
