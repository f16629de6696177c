"""A sweep: what it will run, its state, and its report."""
