-- Arguments: text that each body must hold, and optionally a JSON body to POST.
local ffi = require("ffi")
ffi.cdef [[
int getsockopt(int, int, int, void *, unsigned *);
int setsockopt(int, int, int, const void *, unsigned);
]]
local SOL_SOCKET, SO_KEEPALIVE, SOL_TCP, TCP_INFO = 1, 9, 6, 11
local BYTES_RECEIVED = 16 -- in Linux's tcp_info, counted in 64-bit words
local LAST_FILE = (tonumber(os.getenv("CONNECTIONS")) or 0) + 16

local function option(file, level, name)
  local value = ffi.new("uint64_t[32]")
  if ffi.C.getsockopt(file, level, name, value, ffi.new("unsigned[1]", 256)) == 0 then return value end
end

-- wrk says nothing of a connection that is never answered, so ask the kernel. The mark tells the
-- first connections from those opened later, to a server that hangs up after each reply.
local function mark_first_connections()
  local on = ffi.new("int[1]", 1)
  for file = 3, LAST_FILE do ffi.C.setsockopt(file, SOL_SOCKET, SO_KEEPALIVE, on, 4) end
end

local function count_unanswered(marked)
  local count = 0
  for file = 3, LAST_FILE do
    local info = option(file, SOL_TCP, TCP_INFO)
    if info and info[BYTES_RECEIVED] == 0 then
      if not marked or option(file, SOL_SOCKET, SO_KEEPALIVE)[0] ~= 0 then count = count + 1 end
    end
  end
  return count
end

local thread -- there is one
function setup(only) thread = only end

function init(args)
  expected, wrong_status, wrong_body, marked = args[1], 0, 0, false
  if args[2] then
    wrk.method, wrk.body, wrk.headers["Content-Type"] = "POST", args[2], "application/json"
  end
end

function response(status, _, body)
  if not marked then
    mark_first_connections()
    marked = true
  end
  if status >= 300 then
    wrong_status = wrong_status + 1
  elseif not body:find(expected, 1, true) then
    wrong_body = wrong_body + 1
  end
end

function done(summary, latency)
  local status, body, e = thread:get("wrong_status"), thread:get("wrong_body"), summary.errors
  local good = summary.requests - status - body
  print(string.format(
    '{"replies": %d, "rate": %f, "p50_ms": %f, "p99_ms": %f, "max_ms": %f, "unanswered": %d, "faults": '
      .. '{"connect": %d, "read": %d, "write": %d, "timeout": %d, "status": %d, "body": %d}}',
    good, good / summary.duration * 1e6, latency:percentile(50) / 1000,
    latency:percentile(99) / 1000, latency.max / 1000, count_unanswered(thread:get("marked")),
    e.connect, e.read, e.write, e.timeout, status, body))
end
