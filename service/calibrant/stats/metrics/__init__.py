"""How good probabilities are, and how much of that is chance."""
