"""Which Temporal server the settings name, and so which workers belong together."""

import hashlib
import os
import socket
from typing import Any

from replan.activities.ledger import signing
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput
from replan.workflows.embedded import launch


def temporal() -> dict[str, Any] | None:
    """The options of `Client.connect`, from Temporal's own variables and profiles. None for the embedded server."""
    if launch.is_wanted():
        return None
    from temporalio.envconfig import ClientConfig

    try:
        found = dict(ClientConfig.load_client_connect_config())
    except (RuntimeError, OSError) as error:
        raise BadInput(f"Temporal's settings cannot be used: {error}") from None
    if "target_host" not in found:
        raise BadInput("Temporal's profile names no address; give it one, or set TEMPORAL_ADDRESS")
    return found


def pool_of(ledger: Ledger) -> str:
    """The same for every process that has this ledger, namespace and signing key. Task queues are named after it."""
    if named := temporal():
        server = named.get("namespace", "default")
    else:  # Each home has its own embedded server.
        server = "embedded" if ledger.is_own else f"embedded {socket.gethostname()} {ledger.home.path.resolve()}"
    return hashlib.sha256(os.fsencode(f"{ledger.id} {server} {signing.fingerprint()}")).hexdigest()[:12]
