"""Running a shared worker from the command line: its logs and its signals."""

import asyncio
import gc
import json
import logging
import os
import signal
import sys
from typing import TYPE_CHECKING

from loguru import logger

from replan.activities.ledger.store import Ledger
from replan.cli.output import print_json
from replan.cli.session import INTERRUPTED
from replan.client.serving import shared_worker
from replan.views.words import one_line
from replan.workflows.shared import SharedWorker, Terms

if TYPE_CHECKING:
    from loguru import Message


def serve(terms: Terms, *, trust_workspaces: bool, json_logs: bool, json: bool) -> None:
    logger.remove()
    if json_logs:
        logger.add(_as_json, level="TRACE")
    else:
        logger.add(sys.stderr, level="TRACE", format="{time:YYYY-MM-DD HH:mm:ss} {level: <7} {message}", colorize=False)
    logging.basicConfig(handlers=[_Forward()], level=logging.WARNING, force=True)
    with Ledger() as ledger:
        worker = shared_worker(ledger, terms, trust_workspaces=trust_workspaces)
        logger.configure(extra={"worker": worker.member.id})
        asyncio.run(_until_signalled(worker, terms, json))
    logger.info("stopped")


async def _until_signalled(worker: SharedWorker, terms: Terms, json: bool) -> None:
    """The first signal drains the worker. A second ends the process at once, as a crash would."""
    stop, member = asyncio.Event(), worker.member

    def on_signal() -> None:
        if stop.is_set():
            os._exit(INTERRUPTED)
        logger.info("draining: what is under way has {:g} s to finish", terms.grace)
        stop.set()

    def on_ready() -> None:
        # A command lets garbage lie, to be quick. This process lives on.
        gc.freeze()
        gc.set_threshold(10_000, 10, 10)
        logger.info("worker {} ({}) serves {}", member.name, member.id, ", ".join(member.queues))
        if json:
            print_json({"id": member.id, "name": member.name, "pool": worker.pool, "queues": member.queues})
            sys.stdout.flush()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    await worker.serve(stop, on_ready)


def _as_json(message: "Message") -> None:
    record = message.record
    line = {"time": record["time"].isoformat(), "level": record["level"].name, "message": record["message"]}
    print(json.dumps(line | record["extra"]), file=sys.stderr, flush=True)


class _Forward(logging.Handler):
    """The warnings of the Temporal SDK and other libraries."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        causes = "".join(f": {each}" for each in (error, error and error.__cause__) if each)
        level = "ERROR" if record.levelno >= logging.ERROR else "WARNING"
        logger.bind(source=record.name).log(level, "{}", one_line(record.getMessage() + causes))
