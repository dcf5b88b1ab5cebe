"""Traces, through the OpenTelemetry SDK. Only `switch` is imported while they are off."""
