"""The commands that look after a store: its data, its tokens and its console."""
