"""Options and results: the shapes that cross layers, and the wire."""
