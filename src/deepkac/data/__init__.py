"""Reading observed paths from files, DataFrames and arrays."""
