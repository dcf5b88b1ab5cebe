"""Which loops of an app repeat a job, and which belong in every worker."""

import sys
from types import ModuleType

import pytest

from headroom_runtime.worker.app.hazards.loops import looping_function
from headroom_runtime.worker.app.hazards.own_code import Sources

JOBS = [
    "while True: send(); time.sleep(60)",
    "while not stop.wait(60): print('tick')",
    "while True: schedule.run_pending(); sleep(1)",
    "while True: await send(); await asyncio.sleep(60)",
    "for _ in itertools.count(): reply = requests.get(URL); sleep(60)",
    "while True: STATE['last'] = now(); session.commit(); sleep(60)",
    "while True: body = {}; body['a'] = 1; reply = post(body); sleep(60)",
    "while True: Order.objects.all().update(old=True); sleep(60)",
    "while True:\n  try: await wait_for(stop.wait(), 60)\n  except TimeoutError: await send()",
    "connect(); more()\ndef more():\n while True: send(); pause()\ndef pause(): sleep(9)",
    "send(); threading.Timer(60, entry).start()",
    "send(); self.arm()\ndef arm(self): loop.call_later(60, self.entry)",
]
HARMLESS = [
    "sleep(5); warm_up()",
    "threading.Timer(5, warm_up).start()",
    "while True: sleep(60)",
    "while not is_up(): sleep(1)",
    "for attempt in range(3): connect(); sleep(1)",
    "while True:\n  try: return connect()\n  except OSError: log(); sleep(1)",
    "while True: send(queue.get()); sleep(0.1)",
    "while True: send(await channel.get_message()); await asyncio.sleep(0.01)",
    "while True: ready.wait(); send()",
    "while True: retry(queue.get(timeout=1))\ndef retry(x):\n while not x.done: x.go(); sleep(1)",
    "while True: CACHE['rates'] = fetch(); log.info('fresh'); sleep(60)",
    "while True: refresh(); sleep(60)\ndef refresh():\n global FLAGS\n FLAGS = fetch()",
    "while True: app.state.keys = await fetch(); await asyncio.sleep(60)",
    "while True: CACHE.clear(); sleep(60)",
]


@pytest.mark.parametrize("body", JOBS + HARMLESS)
def test_a_job_on_a_timer_is_told_from_other_background_work(body, tmp_path, monkeypatch):
    module = ModuleType("background")
    module.__file__ = str(file := tmp_path / "background.py")
    file.write_text(f"async def entry():\n {body}\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "background", module)
    sources = Sources()
    entry = sources.functions_in(str(file))[0]
    assert bool(looping_function(entry, sources)) == (body in JOBS)
