"""Delimited text: its fields, its separator and its header."""
