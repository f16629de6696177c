"""The result of a solve, and its file."""
