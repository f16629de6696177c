tracking:
  enabled: true
  uri: null
  experiment: deepkac
