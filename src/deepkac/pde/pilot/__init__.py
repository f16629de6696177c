"""A first look at an equation, before any training."""
