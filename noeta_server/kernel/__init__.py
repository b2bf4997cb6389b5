"""The pure core: fold a log, decide the next step, build the request. No I/O, clock or randomness."""
