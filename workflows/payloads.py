"""How values travel through Temporal: encrypted with the run's key, and in a blob of the ledger when they are large.

The embedded server has no authentication. What was not made with the key is read as null, so someone who
can only reach its port learns nothing of a plan, and cannot make a worker run a command or answer an escalation.
"""

import asyncio
import hashlib
import hmac
import os
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.contrib.pydantic import PydanticPayloadConverter, ToJsonOptions
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from replan.activities.ledger import signing, tables
from replan.activities.ledger.context import Context
from replan.activities.ledger.store import Ledger
from replan.planner.errors import BadInput
from replan.planner.run.messages import Lane
from replan.workflows.embedded import launch

_INLINE_BYTES = 2048
"""With 1,000 lanes sent in one workflow task, this keeps the task under Temporal's 4 MB."""
_at_hand: OrderedDict[bytes, Any] = OrderedDict()
"""Large values that this process has just sent, by digest. One that comes back here need not be parsed."""
_MOST_AT_HAND = 32
_SIGNATURE, _BLOB = "replan-signature", "replan-blob"
_JSON, _ENCRYPTED = {"encoding": b"json/plain"}, b"binary/encrypted"
_NONCE_BYTES = 12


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
        self._ledger, self._run = ledger, run.id
        self._key = signing.key_of(run)
        self._cipher = AESGCM(hmac.digest(self._key, b"cipher", "sha256"))
        self._shows_text = launch.is_looked_at()
        self._last_stored = "", b""

    def _signature(self, data: bytes, *, blob: bool = False) -> bytes:
        return hmac.digest(self._key, (b"blob " if blob else b"data ") + data, "sha256").hex().encode()

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [await self._encoded(payload) for payload in payloads]

    async def _encoded(self, payload: Payload) -> Payload:
        data = payload.data
        if self._shows_text and data.startswith(b'"'):  # Only what Temporal's UI shows is a bare string.
            return Payload(metadata={**payload.metadata, _SIGNATURE: self._signature(data)}, data=data)
        if len(data) > _INLINE_BYTES:
            data = zlib.compress(data, 1)
        if len(data) > _INLINE_BYTES:
            digest = await asyncio.to_thread(self._ledger.put, self._run, data)
            self._last_stored, data = (digest, data), digest.encode()
        nonce = os.urandom(_NONCE_BYTES)
        return Payload(metadata={"encoding": _ENCRYPTED}, data=nonce + self._cipher.encrypt(nonce, data, None))

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return [Payload(metadata=_JSON, data=await self._decoded(payload) or b"null") for payload in payloads]

    async def _decoded(self, payload: Payload) -> bytes:
        data = self._verified(payload)
        if data.startswith(b"sha256:"):  # No JSON starts as a digest does, or as zlib's stream.
            digest, (last, content) = data.decode(), self._last_stored
            data = content if digest == last else await asyncio.to_thread(self._ledger.get, self._run, digest)
        return zlib.decompress(data) if data.startswith(b"x") else data

    def _verified(self, payload: Payload) -> bytes:
        """Empty unless it was made with the key. Stored histories also hold signed JSON and signed digests."""
        data, blob = payload.data, _BLOB in payload.metadata
        if payload.metadata.get("encoding") == _ENCRYPTED:
            with suppress(InvalidTag, ValueError):
                return self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        elif hmac.compare_digest(payload.metadata.get(_SIGNATURE, b""), self._signature(data, blob=blob)):
            return data.strip(b'"') if blob else data
        return b""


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


def _through(codec: PayloadCodec) -> DataConverter:
    failures = DefaultFailureConverter if launch.is_looked_at() else DefaultFailureConverterWithEncodedAttributes
    return replace(UNSIGNED, payload_codec=codec, failure_converter_class=failures)


def converter(ledger: Ledger, run: tables.Run) -> DataConverter:
    return _through(_Codec(ledger, run))


def pool_converter(ledger: Ledger, pool: str) -> DataConverter:
    find = lru_cache(1024)(lambda workflow: _Codec(ledger, run_of(ledger, pool, workflow)))
    return _through(_AnyRunCodec(find))
