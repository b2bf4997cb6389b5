"""The environment variables that a shell command gets."""

import os
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

# These name files of trusted certificates, which a command must also be able to read.
CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
)
_USUAL = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "TZ", "LANG", "LANGUAGE", "LC_*", "NO_COLOR", "CI"),
    *("LD_LIBRARY_PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "JAVA_HOME", "GOROOT"),
    *("CARGO_HOME", "RUSTUP_HOME", "NO_PROXY", "no_proxy"),
    *CERTIFICATE_VARIABLES,
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")
# How model providers name their credentials, as in ANTHROPIC_API_KEY and ANTHROPIC_AUTH_TOKEN.
_KEY_ENDINGS = ("_API_KEY", "_AUTH_TOKEN", "OPENAI_ADMIN_KEY")


class Environment:
    """The runner's usual variables, with `more`: either names and patterns to pass on, or values to set."""

    def __init__(self, more: Iterable[str] | Mapping[str, str], *, inherit: bool) -> None:
        self._values = dict(more) if isinstance(more, Mapping) else {}
        self._names = [] if isinstance(more, Mapping) else list(more)
        for name in (*self._names, *self._values):
            if not isinstance(name, str) or not name or "=" in name:
                raise ValueError("Shell: env takes names of variables, or a dict of names and values")
        if not all(isinstance(value, str) for value in self._values.values()):
            raise ValueError("Shell: the values of env must be strings")
        self._patterns = ["*"] if inherit else [*_USUAL, *self._names]

    def variables(self, defaults: Mapping[str, str]) -> dict[str, str]:
        """`defaults` replace the runner's values, and give way to values that were set explicitly."""
        passed = {name: value for name, value in os.environ.items() if self._passes(name, value)}
        return {**passed, **defaults, **self._values}

    def _passes(self, name: str, value: str) -> bool:
        if name in self._names:
            return True
        # A pattern never matches Noeta's tokens or a provider's key.
        if name.upper().startswith("NOETA_") or name.upper().endswith(_KEY_ENDINGS):
            return False
        # A proxy's address may include a password.
        if name.upper() in _PROXIES and "@" not in value:
            return True
        return any(fnmatchcase(name, pattern) for pattern in self._patterns)
