"""Encrypts tasks' secrets, with a key that is never in the database."""

import hashlib
import os
from collections.abc import Callable, Mapping
from functools import cached_property

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from noeta_client.errors import InvalidRequest

KEY_VARIABLE = "NOETA_SECRETS_KEY"
_NONCE_BYTES = 12


def no_key() -> str:
    raise InvalidRequest("This store was opened without a key for secrets")


class Vault:
    def __init__(self, find_key: Callable[[], str]) -> None:
        """`find_key` is first called when a secret is used, so a store that has none needs no key."""
        self._find_key = find_key

    @cached_property
    def _cipher(self) -> AESGCM:
        return AESGCM(hashlib.sha256(self._find_key().encode()).digest())

    def seal(self, namespace: str, values: Mapping[str, str]) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, msgspec.json.encode(dict(values)), namespace.encode())

    def open(self, namespace: str, sealed: bytes) -> dict[str, str]:
        try:
            plain = self._cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], namespace.encode())
        except InvalidTag:
            raise InvalidRequest(
                "This store has the wrong key for the secrets in its database. "
                f"Start every store with the key that encrypted them, in {KEY_VARIABLE}"
            ) from None
        return msgspec.json.decode(plain, type=dict[str, str])
