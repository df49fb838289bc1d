"""OpenTelemetry traces, if they are configured. The SDK is imported only then."""

from typing import TYPE_CHECKING

from ibexd.config.traces import TraceSettings
from ibexd.errors import ConfigError

if TYPE_CHECKING:
    from ibexd.telemetry.spans import Traces


def open_traces(settings: TraceSettings) -> "Traces | None":
    if settings.endpoint is None:
        return None
    try:
        from ibexd.telemetry.spans import Traces
    except ImportError as error:
        raise ConfigError(
            f"traces.endpoint needs the 'otel' extra ({error});"
            " in ibexd's source folder, run: pip install '.[otel]'"
        ) from None
    return Traces(settings.endpoint, settings)
