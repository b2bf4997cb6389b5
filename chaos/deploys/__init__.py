"""Rolling deploys and rollbacks under load, each one foretold by `noeta check`."""

# This names the version of the app in a process's environment.
VERSION_VARIABLE = "CHAOS_VERSION"
RAISES = "raises"
# Each has one change that the other three lack, so that a deploy in either direction blocks some tasks.
VERSIONS = ("edited-step", "renamed-tool", "removed-plugin", RAISES)
# This one can go on with a task from any of them.
MENDED = "mended"
