"""Other forms of an equation, which may be easier to solve."""
