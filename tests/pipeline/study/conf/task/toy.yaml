# @package _global_
task:
  _target_: toy.ToyTask

steps: 10
fails: false
together: 1  # how many jobs wait for each other
observing: 0  # seconds
