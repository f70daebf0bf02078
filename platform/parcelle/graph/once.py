"""A property that is computed once."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class once(Generic[Value]):
    """`functools.cached_property` without the lock that it has in Python 3.11, which `torch.compile` cannot trace."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self._name = compute, f"_{compute.__name__}"

    def __get__(self, instance: Any, owner: type) -> Value:
        if not hasattr(instance, self._name):
            object.__setattr__(instance, self._name, self._compute(instance))
        return getattr(instance, self._name)
