"""Time each feature through each interface that offers it, at a small size and at ten times that."""
