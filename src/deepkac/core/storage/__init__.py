"""Stored files: their versions, atomic writes, and fingerprints of what they belong to."""
