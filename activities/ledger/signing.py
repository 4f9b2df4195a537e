"""The key that signs a run's payloads: the run's own, mixed with the signing key of the settings if it had one."""

import hmac
import os
from pathlib import Path

from replan.activities.ledger import tables
from replan.activities.ledger.context import Context
from replan.planner.errors import BadInput

SETTING, FILE_SETTING = "REPLAN_SIGNING_KEY", "REPLAN_SIGNING_KEY_FILE"
_LEAST_LENGTH = 32


def _configured() -> bytes | None:
    given, file = os.environ.get(SETTING), os.environ.get(FILE_SETTING)
    if given and file:
        raise BadInput(f"set {SETTING} or {FILE_SETTING}, not both")
    if not given and not file:
        return None
    try:
        key = (Path(file).expanduser().read_bytes() if file else os.fsencode(given or "")).strip()
    except OSError as error:
        raise BadInput(f"{FILE_SETTING} names {file}, which cannot be read: {error.strerror}") from None
    if len(key) < _LEAST_LENGTH:
        raise BadInput(f"the signing key needs at least {_LEAST_LENGTH} characters; `openssl rand -hex 32` makes one")
    return key


def _fingerprint(key: bytes) -> str:
    return hmac.digest(key, b"fingerprint", "sha256").hex()[:12]


def fingerprint() -> str | None:
    """What stands for the configured key in the ledger. None if there is no such key."""
    return _fingerprint(key) if (key := _configured()) else None


def key_of(run: tables.Run) -> bytes:
    """Raises BadInput if this process lacks what the run was signed with."""
    if not (wanted := Context.of(run).signed_with):
        return run.signing_key.encode()
    if not (key := _configured()) or _fingerprint(key) != wanted:
        here = "another one is" if key else "none is"
        raise BadInput(f"run {run.id} was started with a signing key, and {here} set here; see {SETTING}")
    return hmac.digest(key, run.signing_key.encode(), "sha256")
