# @package _global_
particles: 500
steps: 100  # between the times that are kept
substeps: 10  # steps of the scheme in each of those
horizon: 5.0
replicates: null  # a number runs that many independent systems
scheme: euler  # or tamed, for a drift that grows faster than linearly
refine: null  # false takes the steps as they are, even if too long for the model
