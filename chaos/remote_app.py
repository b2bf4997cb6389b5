"""The agents of `chaos.app`, with a real adapter that streams their replies from `chaos.provider`."""

from chaos import app
from noeta_server.models import OpenAIChatModel

worker, desk, lead, chat, cruncher, sleeper, quitter, laggard = app.agents(OpenAIChatModel)
pipeline = app.pipeline
