"""How a script tells ctest that it cannot run here."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

SKIP_RETURN_CODE = 77


def skip(need: str) -> NoReturn:
    """`./dev test` counts the reasons that start as this one does."""
    print(f"it needs {need}")
    sys.exit(SKIP_RETURN_CODE)


@contextmanager
def skip_unless_imported() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        skip(f"the Python package {error.name}")
