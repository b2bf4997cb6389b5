"""A shop's support chat: agents for Noeta to host, and a web API in front of them."""
