"""Making calls: when to resend, how long to wait, and what a failure means."""
