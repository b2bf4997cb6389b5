"""The environment for processes that tools start."""

import os

# How model providers name their credentials, as in ANTHROPIC_API_KEY and ANTHROPIC_AUTH_TOKEN.
_KEY_ENDINGS = ("_API_KEY", "_AUTH_TOKEN", "OPENAI_ADMIN_KEY")


def tool_environment() -> dict[str, str]:
    """The runner's environment without Noeta's settings, which hold its tokens, and without provider keys."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("NOETA_") and not name.upper().endswith(_KEY_ENDINGS)
    }
