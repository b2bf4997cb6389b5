"""Traces, metrics and logs. The libraries behind the first two are imported only once they are turned on."""
