"""The commands of whoever runs workers."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
