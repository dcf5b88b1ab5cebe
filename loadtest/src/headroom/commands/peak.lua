-- Checks every reply for `headroom peak`, and prints the totals as one line of JSON.
-- Headers and the expected text come through the environment, so they stay data and out of `ps`.

local threads = {}
local expect = os.getenv("HEADROOM_EXPECT") or ""

for name, value in (os.getenv("HEADROOM_HEADERS") or ""):gmatch("([^:\n]+):([^\n]*)") do
  wrk.headers[name] = value
end

-- Globals, because done() reads them from each thread.
bad_status, bad_body, last_bad_status, last_reply = 0, 0, 0, 0

function setup(thread)
  table.insert(threads, thread)
end

function response(status, headers, body)
  last_reply = os.time()
  if status < 200 or status > 299 then
    bad_status, last_bad_status = bad_status + 1, status
  elseif not (body or ""):find(expect, 1, true) then
    bad_body = bad_body + 1
  end
end

function done(summary, latency)
  local totals = {
    seconds = summary.duration / 1e6,
    replies = summary.requests,
    late = summary.errors.timeout,
    socket_errors = summary.errors.connect + summary.errors.read + summary.errors.write,
    p50 = latency:percentile(50) / 1000,
    p95 = latency:percentile(95) / 1000,
    p99 = latency:percentile(99) / 1000,
    max = latency.max / 1000,
    mean = latency.mean / 1000,
    bad_status = 0,
    bad_body = 0,
    last_bad_status = 0,
    silence = summary.duration / 1e6,
  }
  for _, thread in ipairs(threads) do
    totals.bad_status = totals.bad_status + thread:get("bad_status")
    totals.bad_body = totals.bad_body + thread:get("bad_body")
    totals.last_bad_status = math.max(totals.last_bad_status, thread:get("last_bad_status"))
    totals.silence = math.min(totals.silence, os.time() - thread:get("last_reply"))
  end
  local fields = {}
  for name, value in pairs(totals) do
    table.insert(fields, string.format('"%s": %.14g', name, value))
  end
  print("\n{" .. table.concat(fields, ", ") .. "}")
end
