"""The gRPC face of the store: validate, call, convert."""
