"""The words for each cause: what was seen, where, and what to do."""

from dataclasses import dataclass

from headroom.analysis.diagnosis.blame import MOST, Suspect, in_words
from headroom.analysis.diagnosis.profile import BACKGROUND, Frame, Pile
from headroom.options.units import show_bytes, show_ms
from headroom.result import Cause, Diagnosis

_EXECUTORS = ("asyncio/threads.py", "concurrent/futures/")
_READ_THE_REPORT = "read the flame graphs in the --html report."


@dataclass
class Finding:
    cause: Cause
    seen: str
    advice: str
    route: str | None = None
    frame: Frame | None = None
    tail: str = ""
    is_shared: bool = False
    """Every replica would wait for the same thing."""

    def as_diagnosis(self) -> Diagnosis:
        frame = self.frame
        location = f"{frame.file}:{frame.line} in {frame.function}" if frame else None
        message = self.seen + in_words(frame) + self.tail
        return Diagnosis(self.cause, self.route, location, message, self.advice)


def _waited(route: str, seconds: float) -> str:
    return f"{route} waited {show_ms(seconds * 1000)} a request" if seconds else f"{route} waited"


def cpu(suspect: Suspect, share: float, used: float, is_shared_code: bool) -> Finding:
    route = None if is_shared_code else suspect.route
    seen = f"the workers used {used:.0%} of their CPU, and {share:.0%} of the requests' CPU went "
    seen += f"to {route}" if route else "to code that several routes run,"
    advice = "make that code cheaper or cache its result, or move it out of the request."
    if not route:
        advice = "several routes share that code: make it cheaper, or run it for fewer requests."
    return Finding("cpu", seen, advice, route, suspect.frame)


def spread_cpu(route: str, share: float, used: float) -> Finding:
    seen = f"the workers used {used:.0%} of their CPU, and no one function of yours stands out; "
    seen += f"{route} took the most, {share:.0%}"
    advice = "for more capacity, add CPUs or replicas."
    return Finding("cpu", seen, advice, route if share >= MOST else None)


def background_cpu(suspect: Suspect, share: float) -> Finding:
    seen = f"a task or thread outside any request took {share:.0%} of the workers' CPU,"
    advice = "run that work in a process of its own with `job`, or make it cheaper."
    return Finding("cpu", seen, advice, None, suspect.frame)


def nginx(bulk: tuple[str, float] | None, share: float, used: float) -> Finding:
    seen = f"the instance used {used:.0%} of its CPU, and {share:.0%} of that went to nginx"
    if not bulk:
        return Finding("cpu", seen, "for more capacity, add CPUs or replicas.")
    seen += f", which compresses and sends the {show_bytes(bulk[1])} replies of {bulk[0]}"
    advice = (
        "send less, as in pages, or have the route reply with a body that is compressed already."
    )
    return Finding("cpu", seen, advice, bulk[0])


def children(suspect: Suspect | None, share: float, used: float) -> Finding:
    seen = (
        f"the instance used {used:.0%} of its CPU, and {share:.0%} of that went to child processes"
    )
    advice = "make that work cheaper or cache its result, or add CPUs or replicas."
    if not suspect:
        return Finding("cpu", seen, advice)
    return Finding("cpu", f"{seen}, for {suspect.route}", advice, suspect.route, suspect.frame)


def busy_machine(taken: float) -> str:
    return f"the machine was busy: other work took {taken:.0%} of the service's CPU"


def starved(taken: float) -> Finding:
    advice = "stop the other work on those CPUs, or give the service its own, and run it again."
    return Finding("starved", f"{busy_machine(taken)}, and the workers waited for it", advice)


def collector(longest: float, share: float, caller: Frame | None) -> Finding:
    seen = f"garbage collections stopped a worker for up to {show_ms(longest * 1000)} at a time, "
    seen += f"and took {min(share, 1):.0%} of the workers' CPU"
    if caller:
        return Finding("gc", f"{seen}; gc.collect() is called", "remove that call.", None, caller)
    advice = (
        "keep fewer objects alive, or load them at start-up, or call gc.freeze() once they exist."
    )
    return Finding("gc", seen, advice)


def deaths(how: str, count: int) -> Finding:
    seen = f"workers died {count} time{'s' if count > 1 else ''} during the run, with {how}"
    if how != "SIGKILL":
        return Finding("errors", seen, "the server's log shows where each of them was.")
    advice = "find what takes the memory; until then, set MAX_WORKER_MEMORY or raise the limit."
    return Finding("memory", f"{seen}, as they do when memory runs out", advice)


def outgrown(count: int) -> str:
    return f"{count} worker{'s' * (count != 1)} outgrew MAX_WORKER_MEMORY"


def restarts(count: int, share: float) -> Finding:
    seen = f"{outgrown(count)}, and starting new ones took {share:.0%} of the CPU"
    return Finding("memory", seen, "find what keeps that memory, or raise MAX_WORKER_MEMORY.")


def backlog(pile: Pile, growth: str, frame: Frame | None) -> Finding:
    advice = "make that work quicker, or hand it to a job queue with workers of its own."
    if pile.kind != "queue":
        advice += " If it is only long, raise --warmup above its length."
    route = pile.name if pile.kind == "handlers" else None
    if pile.kind == "tasks":
        file, line, function = pile.name.rsplit(":", 2)
        frame = Frame(file, int(line), function, "own")
    seen = f"work is put off faster than it gets done: {growth}{',' if frame else ''}"
    return Finding("backlog", seen, advice, route, frame)


def lock(suspect: Suspect, seconds: float) -> Finding:
    seen = f"{_waited(suspect.route, seconds)} for a lock"
    advice = (
        "do the slow work outside that lock, or have a lock for each key; threads will not help."
    )
    return Finding("lock", seen, advice, suspect.route, suspect.frame)


def own_pool(suspect: Suspect, seconds: float) -> Finding:
    what = {"connection": "database pool", "outbound": "pool of connections"}.get(
        suspect.kind, "pool"
    )
    seen = f"{_waited(suspect.route, seconds)} for a place in the app's own {what}"
    advice = "give that pool more places. Each worker has its own, so more replicas help too."
    if suspect.detail == "our_pool":
        advice = (
            "make a client with higher `limits=`. Each worker has its own, so replicas help too."
        )
    tail = "; what is behind that pool answered in time"
    return Finding("own_pool", seen, advice, suspect.route, suspect.frame, tail)


def blocked(suspect: Suspect, share: float, worker_model: str | None) -> Finding:
    seen, tail = (
        f"the event loop was blocked {share:.0%} of the time, by ",
        f", {blocking_call(suspect)}",
    )
    if suspect.route == BACKGROUND:
        advice = "run that task in a process of its own with `job`, or on a real thread."
        return Finding(
            "blocked_loop", f"{seen}a task outside any request,", advice, None, suspect.frame, tail
        )
    seen += suspect.route
    advice = "move that call off the event loop, to a thread."
    if worker_model == "gevent":
        advice = "set WORKER_MODEL=threads, or use a library that gevent can patch."
    elif worker_model == "asyncio":
        call = "client" if suspect.is_on_database or suspect.is_on_socket else "call"
        advice = f"use an async {call} there, or make the route a plain `def`."
    return Finding("blocked_loop", seen, advice, suspect.route, suspect.frame, tail)


def blocking_call(suspect: Suspect) -> str:
    if suspect.is_on_database:
        return "waiting on the database"
    return "waiting on a socket" if suspect.is_on_socket else "in a call that does not yield"


def threads(holder: Suspect, share: float, worker_model: str | None) -> Finding:
    seen = f"slow requests spent {share:.0%} of their time waiting for a thread; "
    seen += f"the threads were held by {holder.route}"
    advice = "give the pool more threads, or shorten that wait."
    if holder.is_mostly(lambda sample: any(f.file.startswith(_EXECUTORS) for f in sample.stack)):
        advice = "use an async call there, or run it on an executor with more threads."
    elif worker_model == "asyncio":
        advice = "raise APP_THREADS, or wait with an async call on the event loop."
    elif worker_model == "threads":
        advice = "raise APP_THREADS, or shorten that wait."
    tail = ", waiting on a socket" if holder.is_on_socket else ""
    return Finding("threads", seen, advice, holder.route, holder.frame, tail)


def held_connections(holder: Suspect, share: float) -> Finding:
    seen = f"slow requests spent {share:.0%} of their time waiting for a database connection; "
    seen += f"the connections were held by {holder.route}"
    tail = f", which waits {'on a socket ' if holder.is_on_socket else ''}inside a transaction"
    advice = "end the transaction before that call, and begin another after it."
    return Finding("db_pool", seen, advice, holder.route, holder.frame, tail)


def too_few_connections(share: float) -> Finding:
    seen = f"slow requests spent {share:.0%} of their time waiting for a database connection, "
    seen += "though no query is slow and no transaction idles"
    return Finding("db_pool", seen, "give the pool more connections, if the database has room.")


def no_connection() -> Finding:
    seen = "slow requests waited for a database connection, and no query was seen to run"
    return Finding("db_pool", seen, "check that the database is up and can be reached.")


def repeated_query(route: str, frame: Frame | None, times: float, is_shared: bool) -> Finding:
    seen = f"{route} repeats one query {times:,.0f} times a request"
    advice = "fetch those rows in one query, with a join or an IN."
    return Finding("db_query", seen, advice, route, frame, is_shared=is_shared)


def slow_query(route: str, suspect: Suspect, seconds: float, is_shared: bool) -> Finding:
    seen = f"{_waited(route, seconds)} for the database"
    advice = "run EXPLAIN ANALYZE on that query: it may lack an index, or wait for a lock."
    tail = f", on its {suspect.detail} statement" if suspect.detail else ""
    return Finding("db_query", seen, advice, route, suspect.frame, tail, is_shared)


def locked_row(
    route: str, suspect: Suspect, seconds: float, holder: Suspect | None, is_shared: bool
) -> Finding:
    finding = slow_query(route, suspect, seconds, is_shared)
    finding.advice = "look for a row that every request locks, and keep its transactions short."
    if holder and holder.frame:
        finding.advice = f"it probably waits for a lock: {holder.route} idles in a transaction"
        finding.advice += f"{in_words(holder.frame)}. End that transaction sooner."
    return finding


def every_query(seconds: float, is_shared: bool) -> Finding:
    seen = f"every query is slow: even the quickest kind took {show_ms(seconds * 1000)}"
    advice = "look at the database's own load, and at the network or pooler on the way to it."
    return Finding("db_query", seen, advice, is_shared=is_shared)


def downstream(route: str, suspect: Suspect, seconds: float, is_shared: bool) -> Finding:
    seen = f"{_waited(route, seconds)} for another service"
    advice = "speed up or cache that call, or make it outside the request."
    return Finding("downstream", seen, advice, route, suspect.frame, is_shared=is_shared)


def in_flight_limit(most: int, used: float, route: str | None) -> Finding:
    seen = f"nginx refused requests at MAX_IN_FLIGHT={most}, "
    seen += f"while the workers used only {used:.0%} of their CPU"
    seen += f"; most of the requests in flight were for {route}" if route else ""
    return Finding("limit", seen, "raise MAX_IN_FLIGHT, or unset it.", route)


def other_limit(name: str, used: float) -> Finding:
    seen = f"requests were refused at {name}, while the workers used only {used:.0%} of their CPU"
    return Finding("limit", seen, "raise that limit, if memory allows.")


def unexplained_wait(route: str, suspect: Suspect) -> Finding:
    seen = f"the cause is unknown; the slow requests of {route} were waiting"
    tail = ", but not for a thread, the database or another service"
    advice = "see what that line waits for." if suspect.frame else _READ_THE_REPORT
    return Finding("unknown", seen, advice, route, suspect.frame, tail)


def no_one_cause() -> Finding:
    seen = "the cause is unknown; no one thing took most of the slow requests' time"
    return Finding("unknown", seen, _READ_THE_REPORT)


def outside_the_workers() -> Finding:
    seen = "the cause is unknown; the requests that the workers sampled were answered in time"
    advice = "look at the network, the balancer, nginx and other replicas; if only a few requests "
    return Finding("unknown", seen, advice + "were slow, first raise --duration to sample them.")


def unsampled_cpu(used: float, sampled: float) -> Finding:
    seen = f"the cause is unknown; the workers used {used:.0%} of their CPU, but the requests that "
    seen += f"they sampled explain only {sampled:.0%} of that"
    return Finding("unknown", seen, "raise --duration, so that rare, costly requests are sampled.")


def uncounted_queries(suspect: Suspect) -> Finding:
    seen = f"the cause is unknown; {suspect.route} spent CPU in the database client"
    tail = ", but none of its measured requests sent a query"
    advice = "lower --rate or raise --duration, so that its queries are counted."
    return Finding("unknown", seen, advice, suspect.route, suspect.frame, tail)


def pause() -> Finding:
    seen = "the cause is unknown; requests queued, but no route kept the workers busy for long"
    return Finding("unknown", seen, "look for pauses, or for other work on the machine.")
