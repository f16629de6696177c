"""The life of one run: its execution, its ranks and its curves."""
