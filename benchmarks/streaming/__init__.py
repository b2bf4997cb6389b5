"""The CPU that a streamed model call costs. docs/performance.md has the method."""
