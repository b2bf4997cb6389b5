"""Agents of another framework whose answers are, or are not, what their last replies say."""

from pydantic import BaseModel
from pydantic_ai import Agent, PromptedOutput
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel

from noeta_server.frameworks import durable


class Sum(BaseModel):
    total: int


def saying(text, **options):
    return Agent(FunctionModel(lambda messages, info: ModelResponse([TextPart(text)])), **options)


plain = durable(saying("The total is 15"), name="plain")
typed = durable(Agent(TestModel(custom_output_args={"total": 15}), output_type=Sum), name="typed")
prompted = durable(saying('{ "total": 15 }', output_type=PromptedOutput(Sum)), name="prompted")

cutting = saying("The total is 15")
cutting.output_validator(lambda text: text[-2:])
cut = durable(cutting, name="cut")

# All that each is seen to say in a turn.
SAID = {
    "plain": ["The total is 15"],
    "typed": ['{"total":15}'],
    "prompted": ['{ "total": 15 }'],
    "cut": ["The total is 15", "15"],
}
