"""What the columns of a table mean: numbers, ids, times and states."""
