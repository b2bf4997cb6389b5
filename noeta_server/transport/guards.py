"""How a server decides who may call it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from google.protobuf.descriptor import MethodDescriptor

# An authorizer takes a bearer token. It yields the caller for as long as the call lasts, or raises a
# NoetaError.
Authorizer = Callable[[str], AbstractAsyncContextManager[object]]


class Guard(ABC):
    """Authorizes each method by that method's own rule."""

    @abstractmethod
    def authorizer(self, method: MethodDescriptor) -> Authorizer:
        """The server calls this once for each method, before it starts."""

    @abstractmethod
    def namespace_of(self, caller: Any) -> str:
        """The callers of one namespace have one share of the server's limits between them."""


# A plain function checks every method alike, and returns the caller.
Authenticate = Guard | Callable[[str], object]


def namespace_finder(authenticate: Authenticate) -> Callable[[Any], str]:
    return authenticate.namespace_of if isinstance(authenticate, Guard) else lambda caller: ""


def authorizer_for(authenticate: Authenticate, method: MethodDescriptor) -> Authorizer:
    if isinstance(authenticate, Guard):
        return authenticate.authorizer(method)
    return lambda token: nullcontext(authenticate(token))
