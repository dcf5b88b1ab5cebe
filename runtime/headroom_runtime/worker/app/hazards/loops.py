"""Tell from its source whether a function repeats a job on a timer.

A loop that reads a queue or a socket, or only refreshes a cache, belongs in every worker.
"""

import ast
from collections.abc import Iterable, Iterator

from headroom_runtime.worker.app.hazards.own_code import Function, Sources, calls_in, last_name

SLEEPS = {"sleep", "sleep_until", "wait", "wait_for"}
TIMERS = {"Timer", "call_later", "call_at", "spawn_later"}
RECEIVES = {"accept", "blpop", "brpop", "consume", "get_message", "get_nowait", "listen", "poll"}
RECEIVES |= {"notifies", "popleft", "receive", "recv", "recvfrom", "xread", "xreadgroup"}
LOGS = {"print", "debug", "info", "warning", "error", "exception"}
CHANGES_A_DICT = {"clear", "pop", "update"}


def looping_function(entry: Function, sources: Sources) -> Function | None:
    """The one that repeats a job: `entry`, or one that it hands over to."""
    waiting, seen = [entry], {entry}
    while waiting:
        function = waiting.pop()
        loops = [node for node in ast.walk(function) if _is_endless(node)]
        if any(_repeats_a_job(loop, function, sources) for loop in loops):
            return function
        for call in set(calls_in([function])) - set(calls_in(loops)):
            if last_name(call) in TIMERS and _is_given(call, entry):
                return entry
            waiting += set(sources.callees(call, function)) - seen
            seen.update(waiting)
    return None


def _is_endless(node: ast.AST) -> bool:
    is_counting = isinstance(node, ast.For) and last_name(node.iter) in ("count", "repeat", "cycle")
    return is_counting or isinstance(node, ast.While)


def _is_given(call: ast.Call, function: Function) -> bool:
    arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
    return any(last_name(each) == getattr(function, "name", None) for each in arguments)


def _repeats_a_job(loop: ast.AST, function: Function, sources: Sources) -> bool:
    if any(map(_receives, calls_in([loop]))):
        return False
    called = (each for call in calls_in([loop]) for each in sources.callees(call, function))
    parts = [(loop, function), *((each, each) for each in sources.reached(called))]
    if not any(_sleeps(node) for part, _ in parts for node in _outside_handlers(part)):
        return False
    fills_memory, effects = False, set()
    for part, owner in parts:
        for statement in ast.walk(part):
            if _fills_memory(statement, owner):
                fills_memory = True
            elif call := _made_for_its_effect(statement):
                effects |= set() if sources.callees(call, owner) else {last_name(call)}
    if fills_memory:
        return bool(effects - SLEEPS - LOGS)
    nodes = (node for part, _ in parts for node in ast.walk(part))
    return bool(effects - SLEEPS) or any(isinstance(x, ast.Assign | ast.AugAssign) for x in nodes)


def _receives(call: ast.Call) -> bool:
    options = {keyword.arg for keyword in call.keywords}
    is_from_a_queue = last_name(call) == "get" and not call.args and options <= {"block", "timeout"}
    return is_from_a_queue or last_name(call) in RECEIVES


def _sleeps(node: ast.AST) -> bool:
    has_a_time = isinstance(node, ast.Call) and bool(node.args or node.keywords)
    return has_a_time and last_name(node) in SLEEPS


def _outside_handlers(node: ast.AST) -> Iterator[ast.AST]:
    """A pause after an error is no schedule."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.ExceptHandler):
            yield from _outside_handlers(child)


def _made_for_its_effect(statement: ast.AST) -> ast.Call | None:
    match statement:
        case ast.Expr(ast.Call() as call) | ast.Expr(ast.Await(ast.Call() as call)):
            return call
    return None


def _fills_memory(statement: ast.AST, function: Function) -> bool:
    targets: Iterable[ast.AST] = ()
    match statement:
        case ast.Assign(targets):
            pass
        case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in CHANGES_A_DICT:
            targets = [owner]
        case ast.Delete(targets):
            pass
    return any(_outlives(target, function) for target in targets)


def _outlives(target: ast.AST, function: Function) -> bool:
    while isinstance(target, ast.Attribute | ast.Subscript):
        target = target.value
    nodes = list(ast.walk(function))
    assigned = {x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    outer = {name for x in nodes if isinstance(x, ast.Global | ast.Nonlocal) for name in x.names}
    return isinstance(target, ast.Name) and target.id not in assigned - outer
