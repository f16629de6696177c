_target_: mine.discounted_square
dim: 3
