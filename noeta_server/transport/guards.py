"""How a server decides who may call it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext

from google.protobuf.descriptor import MethodDescriptor

# Given a bearer token, it yields the caller for as long as the call lasts, or raises a NoetaError.
Door = Callable[[str], AbstractAsyncContextManager[object]]


class Guard(ABC):
    """Checks each method by a rule of its own."""

    @abstractmethod
    def door(self, method: MethodDescriptor) -> Door:
        """Asked once for each method, before the server starts."""


# A plain function checks every method alike, and returns the caller.
Authenticate = Guard | Callable[[str], object]


def door_for(authenticate: Authenticate, method: MethodDescriptor) -> Door:
    if isinstance(authenticate, Guard):
        return authenticate.door(method)
    return lambda token: nullcontext(authenticate(token))
