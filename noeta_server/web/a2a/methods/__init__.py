"""What each A2A method does, as calls to the store. They are the same over both transports."""
