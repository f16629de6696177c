_target_: deepkac.FixedPoint
steps: null
paths: null
nodes: null
fits: null
batch: null
