"""What the commands print, and how it is laid out at a terminal."""
