"""How values travel through Temporal: as signed JSON, or as the signed digest of a blob when they are large.

The embedded server has no authentication. A payload without the run's signature is read as null, so
someone who can only reach its port cannot make a worker run a command or answer an escalation.
"""

import asyncio
import hashlib
import hmac
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter, ToJsonOptions
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from replan.activities.ledger import signing, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput
from replan.planner.run.messages import Lane

_INLINE_BYTES = 2048
"""With 1,000 lanes sent in one workflow task, this keeps the task under Temporal's 4 MB."""
_at_hand: OrderedDict[bytes, Any] = OrderedDict()
"""Large values that this process has just sent, by digest. One that comes back here need not be parsed."""
_MOST_AT_HAND = 32
_SIGNATURE, _BLOB = "replan-signature", "replan-blob"


class _Converter(CompositePayloadConverter):
    """The SDK makes one for each workflow. These share their validators, which take longer to build than a step."""

    _SHARED = PydanticPayloadConverter(ToJsonOptions(exclude_unset=True))

    def __init__(self) -> None:
        super().__init__(*self._SHARED.converters.values())

    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        payloads = super().to_payloads(values)
        for value, payload in zip(values, payloads, strict=True):
            if len(payload.data) > _INLINE_BYTES and _is_handed_over(value):
                _at_hand[hashlib.sha256(payload.data).digest()] = value
                if len(_at_hand) > _MOST_AT_HAND:
                    _at_hand.popitem(last=False)
        return payloads

    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        if len(payloads) == 1 and _at_hand and (value := _at_hand.pop(hashlib.sha256(payloads[0].data).digest(), None)):
            return [value]
        return super().from_payloads(payloads, type_hints)


def _is_handed_over(value: Any) -> bool:
    """Whether its sender leaves it alone: a lane, a batch of entries, or the state that a workflow starts with."""
    return isinstance(value, Lane | list) or hasattr(value, "lanes")


class _Codec(PayloadCodec):
    def __init__(self, ledger: Ledger, run: tables.Run) -> None:
        self._ledger = ledger
        self._run = run.id
        self._key = signing.key_of(run)

    def _signature(self, payload: Payload) -> bytes:
        signed = (b"blob " if _BLOB in payload.metadata else b"data ") + payload.data
        return hmac.digest(self._key, signed, "sha256").hex().encode()

    def _store(self, data: bytes) -> str:
        return self._ledger.put(self._run, zlib.compress(data, 1))

    def _fetch(self, digest: str) -> bytes:
        """No JSON starts as zlib's stream does."""
        stored = self._ledger.get(self._run, digest)
        return zlib.decompress(stored) if stored.startswith(b"x") else stored

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        encoded = [Payload(metadata=payload.metadata, data=payload.data) for payload in payloads]
        for payload in encoded:
            if len(payload.data) > _INLINE_BYTES:
                payload.data = f'"{await asyncio.to_thread(self._store, payload.data)}"'.encode()
                payload.metadata[_BLOB] = b"1"
            payload.metadata[_SIGNATURE] = self._signature(payload)
        return encoded

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._decoded(payload) for payload in payloads]

    async def _decoded(self, payload: Payload) -> Payload:
        if not hmac.compare_digest(payload.metadata.get(_SIGNATURE, b""), self._signature(payload)):
            return Payload(metadata={"encoding": b"json/plain"}, data=b"null")
        data = payload.data
        if _BLOB in payload.metadata:
            data = await asyncio.to_thread(self._fetch, data.decode().strip('"'))
        return Payload(metadata={"encoding": b"json/plain"}, data=data or b"null")


@dataclass(frozen=True)
class _AnyRunCodec(PayloadCodec, WithSerializationContext):
    """A shared worker's. The SDK says which workflow a payload belongs to."""

    find: Callable[[str], _Codec]
    workflow_id: str = ""

    def with_context(self, context: SerializationContext) -> Self:
        return replace(self, workflow_id=getattr(context, "workflow_id", None) or "")

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await (await asyncio.to_thread(self.find, self.workflow_id)).encode(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await (await asyncio.to_thread(self.find, self.workflow_id)).decode(payloads)


def workflow_id(run: tables.Run) -> str:
    """Also the name of the run's own task queue. The key keeps homes apart on a shared server."""
    return f"{run.id}@{run.key}"


def run_of(ledger: Ledger, pool: str, workflow: str) -> tables.Run:
    """A run of another pool is refused: it may have been signed with nothing but what the database holds."""
    run = ledger.run(workflow.rpartition("@")[0])
    if workflow_id(run) != workflow or Context.of(run).pool != pool:
        raise BadInput(f"the workflow {workflow} is not a run of these workers")
    return run


UNSIGNED = replace(DataConverter.default, payload_converter_class=_Converter)


def converter(ledger: Ledger, run: tables.Run) -> DataConverter:
    return replace(UNSIGNED, payload_codec=_Codec(ledger, run))


def pool_converter(ledger: Ledger, pool: str) -> DataConverter:
    find = lru_cache(1024)(lambda workflow: _Codec(ledger, run_of(ledger, pool, workflow)))
    return replace(UNSIGNED, payload_codec=_AnyRunCodec(find))
