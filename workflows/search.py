"""Search attributes, by which Temporal's UI and `temporal workflow list` find runs."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from loguru import logger
from temporalio import workflow
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError, RPCStatusCode

from replan.planner.run.state import RunState

RUN = SearchAttributeKey.for_keyword("ReplanRun")
STATUS = SearchAttributeKey.for_keyword("ReplanStatus")
ESCALATIONS = SearchAttributeKey.for_int("ReplanEscalations")


def publish(state: RunState) -> None:
    """In the workflow: bring them up to date."""
    status = state.status if state.ended or state.status == "waiting" else "running"
    wanted: list[tuple[SearchAttributeKey[Any], Any]] = [(STATUS, status), (ESCALATIONS, len(state.escalations))]
    shown = workflow.info().typed_search_attributes
    if changes := [key.value_set(value) for key, value in wanted if shown.get(key) != value]:
        workflow.upsert_search_attributes(changes)


async def register(client: Client) -> None:
    """Where that is not allowed, as on Temporal Cloud, an operator may have done it already."""
    for key in (RUN, STATUS, ESCALATIONS):
        kind = IndexedValueType.ValueType(key.indexed_value_type)
        request = AddSearchAttributesRequest(namespace=client.namespace, search_attributes={key.name: kind})
        with suppress(RPCError):
            await client.operator_service.add_search_attributes(request, timeout=timedelta(seconds=5))


async def starting(client: Client, run: str, start: Callable[[TypedSearchAttributes | None], Awaitable[None]]) -> None:
    """Start a workflow with the attributes if its namespace has them or takes them, and else without."""
    first: list[SearchAttributePair[Any]] = [
        SearchAttributePair(RUN, run),
        SearchAttributePair(STATUS, "running"),
        SearchAttributePair(ESCALATIONS, 0),
    ]
    for has_registered in (False, True):
        try:
            return await start(TypedSearchAttributes(first))
        except RPCError as error:
            if error.status != RPCStatusCode.INVALID_ARGUMENT or "search attribute" not in error.message.lower():
                raise
            if has_registered:
                logger.warning("{}: it goes on without search attributes. Temporal said: {}", run, error.message)
            else:
                await register(client)
    return await start(None)
