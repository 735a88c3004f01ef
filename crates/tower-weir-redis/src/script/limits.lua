-- Runs batches of operations on rate limits. Just above this text, algorithms.lua is made the body
-- of the function `load_algorithms`.
--
-- KEYS: one for each batch, no two alike.
-- ARGV[1]: runs of batches that differ only in their key. A run is the number of its keys, the
--   position in ARGV of its limits' parameters, the number of its operations, and the operations.
-- ARGV[2] and on: the parameters of some limits, and then the last byte of their value, if it has one.
-- The reply is a list of strings, to be read as one: the time, then for each batch its results and
-- the key's value. The results begin with -1, and are left out where all of a lone take was granted.
--
-- Numbers are little-endian doubles. docs/redis.md lays the value out.

local call, pack, unpack_at, keys, runs = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local TAKE, HEADER_BYTES, OP_BYTES, PARAMS_BYTES = 1, 6, 25, 33
local BUCKET_BYTES, WINDOW_BYTES, ENTRY_BYTES = 66, 74, 16

local clock = call('TIME')
local into_second = clock[2] * 1000
local micros = clock[1] * 1e6 + into_second / 1000
local values = call('MGET', unpack(keys))
local reply = { pack('<d', micros), nil, nil, nil }

-- The fast paths, for the usual batch: one take that a lone limit has room for, with no one waiting.
-- They spare Redis the tables and closures of algorithms.lua, and must decide as that does.
--
-- Each is given the key's value and its limit's last three parameters. It returns the new value, the
-- time until that is idle, and the time until the old one was, or nothing if it does not apply.
-- `middle` is the 42 bytes between such a value's time and its state, and `tail` what it ends with.
local middle, tail, period, cost, count

local function take_from_bucket(value, emission_interval, max_backlog, max_tolerance)
  local tat, was_idle = 0, nil
  if value then
    if #value - #tail ~= BUCKET_BYTES then return end
    local written, found, idle, stored_tat = unpack_at('<dc42dd', value)
    if found ~= middle or written > micros then return end
    local elapsed = (micros - written) * 1000
    tat, was_idle = stored_tat - 16 * elapsed, idle - elapsed
    if tat <= -16 then tat = 0 end
  end
  local increment = cost * emission_interval
  increment = increment + -increment % 1
  tat = tat + count * increment
  if tat - increment > max_tolerance or tat > max_backlog then return end
  return pack('<dc0ddc0', micros, middle, tat / 16, tat, tail), tat / 16, was_idle
end

local function take_from_fixed_window(value, quota, phase, month_flag)
  local ends, used, was_idle = 0, 0, nil
  if value then
    if #value - #tail ~= WINDOW_BYTES then return end
    local written, found, idle, stored_end, stored_use = unpack_at('<dc42ddd', value)
    if found ~= middle or written > micros then return end
    local elapsed = (micros - written) * 1000
    ends, used, was_idle = stored_end - elapsed, stored_use, idle - elapsed
  end
  if ends <= 0 then
    if month_flag == 1 or period % 1000 ~= 0 then return end
    ends, used = period - (micros % (period / 1000) * 1000 + phase) % period, 0
  end
  used = used + cost * count
  if used > quota then return end
  return pack('<dc0dddc0', micros, middle, ends, ends, used, tail), ends, was_idle
end

local function take_from_sliding_window(value, quota, slice, max_entries)
  -- `last` and `sum` are the newest entry that counts, and `older` the others.
  local closes, older, length, used, last, sum, was_idle = 0, '', 0, 0, nil, 0, nil
  if value then
    if #value < WINDOW_BYTES + ENTRY_BYTES then return end
    local written, found, idle, stored_close, entries, time, charged, at = unpack_at('<dc42ddddd', value)
    if found ~= middle or written > micros then return end
    -- Joining strings one by one does not suit a long log.
    if entries > 16 or #value < WINDOW_BYTES + ENTRY_BYTES * entries then return end
    local elapsed = (micros - written) * 1000
    closes, was_idle = stored_close - elapsed, idle - elapsed
    for entry = 1, entries do
      if entry > 1 then time, charged, at = unpack_at('<dd', value, at) end
      if time + period > elapsed then
        if last then older = older .. pack('<dd', last, sum) end
        length, used, last, sum = length + 1, used + charged, time - elapsed, charged
      end
    end
  end
  if used + cost * count > quota then return end
  if not last or (closes <= 0 and length < max_entries) then
    if last then older = older .. pack('<dd', last, sum) end
    length, closes, sum = length + 1, slice, 0
  end
  -- This allows for any later charge to the newest entry, which then need not move the key's expiry.
  local idle = closes > 0 and closes + period or period
  return pack('<dc0dddc0ddc0', micros, middle, idle, closes, length, older, 0, sum + cost * count, tail),
    idle, was_idle
end

local first_key, at, replies, run_batch, ttl, ttl_text = 1, 1, 1, nil, nil, nil
while first_key <= #keys do
  local run_length, position, ops, op, take_at_once, kind, a, b, c
  run_length, position, ops, op, cost, count = unpack_at('<HHHBdd', runs, at)
  local params = ARGV[position]
  if ops == 1 and op == TAKE and #params < 2 * PARAMS_BYTES then
    middle, tail = pack('<dBc33', 0, 1, params), string.sub(params, PARAMS_BYTES + 1)
    kind, period, a, b, c = unpack_at('<Bdddd', params)
    take_at_once = select(kind, take_from_bucket, take_from_fixed_window, take_from_sliding_window)
  end

  for index = first_key, first_key + run_length - 1 do
    local value, idle, was_idle
    if take_at_once then value, idle, was_idle = take_at_once(values[index], a, b, c) end
    if value then
      replies = replies + 1
      reply[replies] = value
    else
      run_batch = run_batch or load_algorithms(micros, reply, runs)
      value, idle, was_idle = run_batch(values[index], params, ops, at + HEADER_BYTES)
      replies = #reply
    end

    -- Setting an expiry makes a write slower. A key outlives the second of the clock in
    -- which it will be idle, so that its expiry often stands.
    if value and idle == was_idle then
      call('SET', keys[index], value, 'KEEPTTL')
    elseif value then
      local last_second = (into_second + idle) / 1e9
      last_second = last_second - last_second % 1
      local into_last = was_idle and into_second + was_idle - last_second * 1e9
      if into_last and into_last > 0 and into_last < 1e9 then
        call('SET', keys[index], value, 'KEEPTTL')
      else
        -- Redis is slow to turn a number into text.
        if last_second + 2 ~= ttl then
          ttl, ttl_text = last_second + 2, string.format('%d', last_second + 2)
        end
        call('SET', keys[index], value, 'EX', ttl_text)
      end
    end
  end
  first_key, at = first_key + run_length, at + HEADER_BYTES + ops * OP_BYTES
end
-- Joining the pieces would make Lua hash every byte of them again.
return reply
