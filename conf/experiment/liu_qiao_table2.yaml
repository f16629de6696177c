# @package _global_
# Table 2 of Liu and Qiao, with the pooled estimate beside it.
defaults:
  - override /task: liu_qiao

part: table2
