# @package _global_
# The two figures of Liu and Qiao.
defaults:
  - override /task: liu_qiao

part: figures
