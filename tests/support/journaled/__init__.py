"""An app whose tools report each effect to a journal outside Noeta, and the fixtures that serve it."""
