"""Looks for what plain sampling would miss: brief events in time, and rare or thin ones in space."""
