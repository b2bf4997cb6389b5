"""Names that Noeta uses for its own extension records. An app's plugin cannot have one."""

# On the records of an agent that another framework runs.
FRAMEWORK_EXTENSION = "noeta.framework"
