"""Prefect flows. With no server configured, each starts a temporary one on loopback."""

import bridgecore.experiments  # noqa: F401  (switches telemetry off before Prefect is imported)
