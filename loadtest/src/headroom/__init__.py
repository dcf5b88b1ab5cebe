"""Capacity verdicts for HTTP services.

Data flows one way:

    config -> timetable -> engine (Locust) -> tally -> result -> verdict -> report
"""
