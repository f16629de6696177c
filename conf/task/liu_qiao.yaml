# @package _global_
task:
  _target_: deepkac.pipeline.LiuQiaoTask

part: table2  # table1, table2 or figures
runs: 16  # independent runs behind each cell of a table
