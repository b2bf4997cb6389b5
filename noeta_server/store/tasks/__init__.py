"""The rules that change a task: creating it, appending to its log, and posting to its inbox."""
