"""What a solution knows of its own function: how accurate it is, and where it was trained."""
