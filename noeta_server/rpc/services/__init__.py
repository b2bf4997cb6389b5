"""The store's gRPC services. Each method validates its request, calls the store and converts the result."""
