"""The commands of whoever runs workers."""

import os
from collections.abc import Callable
from typing import Annotated

from typer import Option

from replan.cli.options import Json
from replan.planner import limits
from replan.planner.errors import BadInput

_DAY = 24 * 3600


def _temporal(name: str, metavar: str) -> object:
    return Option(metavar=metavar, help=f"Sets TEMPORAL_{name}.")


def worker(
    queues: Annotated[
        list[str] | None,
        Option("--queue", metavar="NAME", help="Serve this queue, and not `default` unless it is named. Repeatable."),
    ] = None,
    slots: Annotated[int, Option(metavar="N", min=1, max=limits.PARALLEL, help="Attempts at once.")] = 64,
    grace: Annotated[float, Option(metavar="S", min=0, max=_DAY, help="On SIGTERM, wait this long for them.")] = 25,
    lease: Annotated[float, Option(metavar="S", min=3, max=_DAY, help="Silent for this long, it loses them.")] = 30,
    metrics: Annotated[str | None, Option(metavar="IP:PORT", help="Serve Prometheus metrics here.")] = None,
    trust_workspaces: Annotated[
        bool, Option("--trust-workspaces", help="Take any folder at a workspace's path for that workspace.")
    ] = False,
    address: Annotated[str | None, _temporal("ADDRESS", "HOST:PORT")] = None,
    namespace: Annotated[str | None, _temporal("NAMESPACE", "NAME")] = None,
    profile: Annotated[str | None, _temporal("PROFILE", "NAME")] = None,
    api_key: Annotated[str | None, _temporal("API_KEY", "KEY")] = None,
    tls: Annotated[bool | None, Option("--tls/--no-tls", help="Sets TEMPORAL_TLS.")] = None,
    tls_ca: Annotated[str | None, _temporal("TLS_SERVER_CA_CERT_PATH", "FILE")] = None,
    tls_cert: Annotated[str | None, _temporal("TLS_CLIENT_CERT_PATH", "FILE")] = None,
    tls_key: Annotated[str | None, _temporal("TLS_CLIENT_KEY_PATH", "FILE")] = None,
    json_logs: Annotated[bool, Option("--json-logs", help="Log one JSON object a line, on stderr.")] = False,
    json: Json = False,
) -> None:
    """Work for every run of this ledger, beside other workers, until SIGTERM or Ctrl-C."""
    from replan.activities.ledger.roster import DEFAULT_QUEUE
    from replan.cli.service import serve
    from replan.planner.plan.load import build
    from replan.planner.plan.model import Node
    from replan.workflows.shared import Terms

    for queue in queues or ():
        try:
            build(Node, {"queue": queue})
        except BadInput:
            raise BadInput(f"'{queue}' cannot be a queue's name; use up to 64 letters, digits and _ . -") from None
    given = {
        "ADDRESS": address,
        "NAMESPACE": namespace,
        "PROFILE": profile,
        "API_KEY": api_key,
        "TLS": None if tls is None else str(tls).lower(),
        "TLS_SERVER_CA_CERT_PATH": tls_ca,
        "TLS_CLIENT_CERT_PATH": tls_cert,
        "TLS_CLIENT_KEY_PATH": tls_key,
    }
    settings = {f"TEMPORAL_{name}": value for name, value in given.items() if value is not None}
    os.environ.update(settings)
    if settings and not (os.environ.get("TEMPORAL_ADDRESS") or os.environ.get("TEMPORAL_PROFILE")):
        raise BadInput("Temporal's settings need --address or --profile; the embedded server takes none")
    terms = Terms(tuple(dict.fromkeys(queues or [DEFAULT_QUEUE])), slots, grace, lease, metrics)
    serve(terms, trust_workspaces=trust_workspaces, json_logs=json_logs, json=json)


COMMANDS: tuple[Callable[..., None], ...] = (worker,)
