"""From probabilities to cutoffs, with what can be promised of them."""
