"""Groups among the dotted names of a checkpoint's tensors."""

from typing import TypeVar

T = TypeVar("T")


def under(prefix: str, named: dict[str, T]) -> dict[str, T]:
    """Those whose names start with `prefix`, without it."""
    return {name.removeprefix(prefix): x for name, x in named.items() if name.startswith(prefix)}
