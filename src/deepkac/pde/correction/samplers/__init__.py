"""Ways to draw paths on which an answer is corrected."""
