"""JSON Schemas in the forms that providers accept.

One schema that a provider refuses fails every request of the agent. A provider may be sent a looser schema
than the user's, since the runner checks arguments and answers against the original.
"""

from noeta_server.models.schemas.output import output_rules
from noeta_server.models.schemas.tools import function_of

__all__ = ["function_of", "output_rules"]
