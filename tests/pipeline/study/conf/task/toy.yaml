# @package _global_
task:
  _target_: toy.ToyTask

steps: 10
fails: false
