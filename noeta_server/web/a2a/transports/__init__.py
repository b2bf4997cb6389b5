"""JSON-RPC, gRPC and the card: how a request is checked, read and answered."""
