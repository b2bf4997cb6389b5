"""What the streaming RPCs share: cursors over logs, live text, chunks and heartbeats."""
