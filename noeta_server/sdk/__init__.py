"""What an app is written against. Nothing here imports a runner."""
