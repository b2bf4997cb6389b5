"""A task as a chat for the AI SDK's `useChat`, served from a route of your own."""

from noeta_client.ai_sdk.chat import UIChat
from noeta_client.ai_sdk.wire import HEADERS

__all__ = ["HEADERS", "UIChat"]
