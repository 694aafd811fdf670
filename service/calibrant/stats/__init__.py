"""Numbers in, numbers and codes out. Nothing here makes a sentence or reads a file."""
