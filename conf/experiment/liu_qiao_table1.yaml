# @package _global_
# Table 1 of Liu and Qiao as reconstructed, and the coupled error that their theorem bounds.
defaults:
  - override /task: liu_qiao

part: table1
