"""Traces and metrics, both through the Temporal SDK's own support."""

import logging
import os
from functools import cache

from temporalio.client import Interceptor
from temporalio.runtime import (
    LogForwardingConfig,
    LoggingConfig,
    PrometheusConfig,
    Runtime,
    TelemetryConfig,
    TelemetryFilter,
)

from replan.planner.errors import BadInput


@cache
def quiet_runtime() -> Runtime:
    """A command's. What matters of the SDK's troubles is raised."""
    return Runtime(telemetry=TelemetryConfig(logging=None), worker_heartbeat_interval=None)


def worker_runtime(metrics: str | None) -> Runtime:
    """The SDK's core logs through `logging`, and serves Prometheus at `metrics`."""
    logs = LoggingConfig(TelemetryFilter("WARN", "ERROR"), LogForwardingConfig(logging.getLogger("temporalio.core")))
    served = PrometheusConfig(metrics, counters_total_suffix=True, unit_suffix=True) if metrics else None
    try:
        return Runtime(telemetry=TelemetryConfig(logging=logs, metrics=served), worker_heartbeat_interval=None)
    except (ValueError, RuntimeError) as error:
        raise BadInput(f"cannot serve metrics at {metrics}, which must be a free IP:PORT: {error}") from None


@cache
def tracing() -> list[Interceptor]:
    """Nothing, unless OpenTelemetry's own variables name a collector."""
    named = os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    if not named or os.environ.get("OTEL_TRACES_EXPORTER") == "none":
        return []
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor
    from temporalio.contrib.opentelemetry import TracingInterceptor

    # Not the global provider, which belongs to the program that imports replan.
    provider = TracerProvider(resource=Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "replan")}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return [TracingInterceptor(provider.get_tracer("replan"), always_create_workflow_spans=True)]


def describe_span(**attributes: str | list[str]) -> None:
    """Say what the activity that is running is about."""
    if tracing():
        from opentelemetry.trace import get_current_span

        get_current_span().set_attributes({f"replan.{name}": value for name, value in attributes.items()})
