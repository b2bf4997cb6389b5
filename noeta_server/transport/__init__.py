"""What the store's and the runner's gRPC servers share: listening, guards, admission and health."""
