"""What the commands share: options, exit codes, reading arguments and opening a client."""
