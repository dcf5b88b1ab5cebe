"""What a fleet needs of its database, and which of the two runs out first."""

from headroom.analysis.database.facts import Use
from headroom.options.units import show_count, show_ms, show_number, show_rate, show_share
from headroom.result import Result

_FULL = 0.7  # of its CPUs; random arrivals then queue all the time


def add(result: Result, use: Use | None, target: float, utilisation: float) -> None:
    """`use` is the database's at the capacity."""
    lines = result.sizing.arithmetic if result.sizing else []
    if not use or use.cpus is None or not result.capacity:
        lines.append("the database is not on this machine, so the CPUs that it needs are not known")
        return
    each = max(use.cpus, 0.001) / result.capacity
    needed = float(f"{each * target / utilisation:.2g}")
    reckoning = (
        f"{show_ms(each * 1000)} of the database's CPU a request x {show_rate(target)} / "
        f"{show_share(utilisation)} utilisation = {show_count(needed, 'CPU')} for the database"
    )
    is_first = (
        bool(result.diagnosis and result.diagnosis.plan) or use.cpus > use.cpus_allowed * _FULL
    )
    if is_first:
        cpus = show_count(use.cpus_allowed, "CPU")
        order = f"the database runs out first, with the {cpus} that it has here"
    elif result.diagnosis and result.diagnosis.cause == "db_query":
        order = "waits for the database set the limit, before its CPU or the service's runs out"
    else:
        served = show_number(1 / (each * result.capacity))
        order = f"the service runs out first: one CPU of the database serves {served} full replicas"
    if result.sizing:
        result.sizing.db_cpus = needed
        lines += [reckoning, order]
    for check in result.checks:
        if check.code == "out_of_reach" and is_first:
            check.message += f"; {order}, and {reckoning}"
