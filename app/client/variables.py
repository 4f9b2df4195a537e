"""Telling whether the variables that a plan names are as they were when its run began, without keeping their values."""

import hmac
import os
import re
from collections.abc import Iterable, Mapping

_NAMED = re.compile(r"\$\{?([A-Za-z_]\w*)", re.ASCII)
_OWN = re.compile(r"PWD|OLDPWD|SHLVL|_|REPLAN_\w+")
"""A shell or replan sets these for each command."""


def named_in(plan: str) -> list[str]:
    return sorted(name for name in set(_NAMED.findall(plan)) if not _OWN.fullmatch(name))


def marks(names: Iterable[str]) -> dict[str, str]:
    """Two bytes each: enough to notice a change, and too few to find a value from. Empty for one that is not set."""
    return {
        name: hmac.digest(name.encode(), os.fsencode(os.environ[name]), "sha256")[:2].hex()
        if name in os.environ
        else ""
        for name in names
    }


def changed(kept: Mapping[str, str]) -> list[str]:
    return [name for name, mark in marks(kept).items() if mark != kept[name]]
