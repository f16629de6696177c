"""What the PDE and particle halves both need."""
