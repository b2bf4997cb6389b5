"""The image's sample app. Its model is scripted, so it needs no key. Put your own agents in its place."""

from noeta_server import Agent
from noeta_server.models import ScriptedModel

hello = Agent("hello", model=ScriptedModel(["Hello from a scripted model."]))
