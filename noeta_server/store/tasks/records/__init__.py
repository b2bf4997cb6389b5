"""What is stored for a task besides its row: its log, snapshot, blobs, origin and fork link."""
