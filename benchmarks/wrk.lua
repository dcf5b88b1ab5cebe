-- Arguments: text that each body must hold, and optionally a JSON body to POST.
local threads = {}
function setup(thread) table.insert(threads, thread) end

function init(args)
  expected, wrong = args[1], 0
  if args[2] then
    wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", args[2], "application/json"
  end
end

function response(status, _, body)
  if status >= 300 or not body:find(expected, 1, true) then wrong = wrong + 1 end
end

function done(summary, latency)
  local bad = 0
  for _, thread in ipairs(threads) do bad = bad + thread:get("wrong") end
  local e = summary.errors
  print(string.format('{"rate": %f, "p99_ms": %f, "max_ms": %f, "errors": %d}',
    (summary.requests - bad) / summary.duration * 1e6, latency:percentile(99) / 1000,
    latency.max / 1000, bad + e.connect + e.read + e.write + e.timeout))
end
