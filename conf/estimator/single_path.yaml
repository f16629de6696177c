# The estimator of Liu and Qiao: one unit's increments, with the law of all.
_target_: deepkac.Estimator
name: single_path
particle: null
