"""Reaching calls that a library has no hook for."""

import inspect
from collections.abc import Callable, Generator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Generator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def intercept(owner: Any, name: str) -> Callable[[F], F]:
    """Routes a library's function through the one decorated, which gets the original first.

    A version that lacks the function raises here, and so never runs unguarded. Outside a guarded
    agent, the decorated function must only call the original.
    """

    def install(around: F) -> F:
        original = getattr(owner, name)

        def plain(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        async def awaiting(*args: Any, **kwargs: Any) -> Any:
            return await around(original, *args, **kwargs)

        is_async = inspect.iscoroutinefunction(original)
        setattr(owner, name, wraps(original)(awaiting if is_async else plain))
        return around

    return install
