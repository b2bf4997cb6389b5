"""`noeta check`."""
