-- Asks for decisions, and counts only the real ones. See wrk.py, which runs it as
--
--   wrk -t1 -s wrk.lua URL -- RUN BODIES ANSWER [REWARD_PATH REWARD]
--
-- BODIES is a file with a body on each line, in which $ID becomes a new id that starts with RUN,
-- and $USER a random user. ANSWER is a pattern that only a real decision matches. With REWARD, each
-- decision is followed by that body, with ANSWER's captures for $1, $2 and $3, and 0 or 1 for $R.

local USERS, REWARDED = 10000, 0.3
local bodies, rewards, sent = {}, {}, 0
local run, answer, reward_path, reward
local headers = "Content-Type: application/json\r\n"

decided, rewarded, others = 0, 0, 0 -- global, so that `done` can read them

local function post(path, body)
  return "POST " .. path .. " HTTP/1.1\r\n" .. headers .. #body .. "\r\n\r\n" .. body
end

function init(args)
  run, answer, reward_path, reward = args[1], args[3], args[4], args[5]
  for line in io.lines(args[2]) do
    bodies[#bodies + 1] = line
  end
  for name, value in pairs(wrk.headers) do -- once, since wrk.format would for every request
    headers = headers .. name .. ": " .. value .. "\r\n"
  end
  headers = headers .. "Content-Length: "
end

function request()
  if #rewards > 0 then
    return post(reward_path, table.remove(rewards))
  end
  sent = sent + 1
  local fields = { ID = run .. "-" .. sent, USER = "u" .. math.random(USERS) }
  return post(wrk.path, (bodies[sent % #bodies + 1]:gsub("%$(%u+)", fields)))
end

function response(status, _, body)
  local first, second, third = body:match(answer)
  if status == 200 and first then
    decided = decided + 1
    if reward then
      local value = math.random() < REWARDED and "1" or "0"
      local fields = { ["1"] = first, ["2"] = second, ["3"] = third, R = value }
      rewards[#rewards + 1] = reward:gsub("%$(%w)", fields)
    end
  elseif status == 202 or (status == 200 and body == '"OK"') then -- ours, and BanditDB's
    rewarded = rewarded + 1
  else
    others = others + 1
  end
end

local thread

function setup(only_thread)
  thread = only_thread
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.timeout
  print(string.format(
    '{"seconds": %f, "decided": %d, "rewarded": %d, "unanswered": %d, "p50_ms": %f, "p99_ms": %f}',
    summary.duration / 1e6, thread:get("decided"), thread:get("rewarded"),
    thread:get("others") + failed, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3
  ))
end
