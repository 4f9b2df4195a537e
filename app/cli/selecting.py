"""The commands about searches: eval and export."""

from collections.abc import Callable

COMMANDS: tuple[Callable[..., None], ...] = ()
