-- Runs batches of operations on rate limits. Just above this text, algorithms.lua is made the body
-- of the function `load_algorithms`.
--
-- KEYS: one for each batch, no two alike.
-- ARGV[1]: runs of batches that differ only in their key. A run is the number of its keys, the
--   position in ARGV of its limits' parameters, the number of its operations, and the operations.
-- ARGV[2] and on: the parameters of some limits, and then the last byte of their value, if it has one.
-- The reply is the time, then for each batch the results of its takes and the key's value.
--
-- Numbers are little-endian doubles. docs/redis.md lays the value out.

local call, pack, unpack_at, keys, runs = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local GCRA, FIXED, TAKE = 1, 2, 1
local HEADER_BYTES, OP_BYTES, PARAMS_BYTES = 6, 25, 33
local GCRA_VALUE_BYTES, FIXED_VALUE_BYTES, SLIDING_VALUE_BYTES, ENTRY_BYTES = 66, 74, 74, 16

local clock = call('TIME')
local into_second = clock[2] * 1000
local micros = clock[1] * 1e6 + into_second / 1000
local values = call('MGET', unpack(keys))
local reply = { pack('<d', micros), nil, nil, nil }

-- The fast path, for the usual batch: one take that a lone limit has room for, with no one waiting.
-- It spares Redis the tables and closures of algorithms.lua, and must give the same value.
--
-- `middle` is what such a value has between its time and its state, and `tail` what it ends with. The
-- results are the new value, the time until that is idle, and the time until the old one was. They
-- are nil if the fast path does not apply.
local function take_at_once(value, middle, tail, cost, count, kind, period, a, b, c)
  local written, found, idle = micros, middle, nil

  if kind == GCRA then
    local emission_interval, max_backlog, max_tolerance, tat = a, b, c, 0
    if value then
      if #value - #tail ~= GCRA_VALUE_BYTES then return end
      written, found, idle, tat = unpack_at('<dc42dd', value)
      if found ~= middle or written > micros then return end
      local elapsed = (micros - written) * 1000
      idle, tat = idle - elapsed, tat - 16 * elapsed
      if tat <= -16 then tat = 0 end
    end
    local increment = cost * emission_interval
    increment = increment + -increment % 1
    if tat + (count - 1) * increment > max_tolerance or tat + count * increment > max_backlog then return end
    tat = tat + count * increment
    return pack('<dc0ddc0', micros, middle, tat / 16, tat, tail), tat / 16, idle
  end

  local units, quota = cost * count, a
  if kind == FIXED then
    local phase, is_month, ends, used = b, c == 1, 0, 0
    if value then
      if #value - #tail ~= FIXED_VALUE_BYTES then return end
      written, found, idle, ends, used = unpack_at('<dc42ddd', value)
      if found ~= middle or written > micros then return end
      local elapsed = (micros - written) * 1000
      idle, ends = idle - elapsed, ends - elapsed
    end
    if ends <= 0 then
      if is_month or period % 1000 ~= 0 then return end
      ends, used = period - (micros % (period / 1000) * 1000 + phase) % period, 0
    end
    if used + units > quota then return end
    return pack('<dc0dddc0', micros, middle, ends, ends, used + units, tail), ends, idle
  end

  -- A sliding window. `last` and `sum` are its newest entry, and `older` the others that count.
  local slice, max_entries = b, c
  local closes, older, length, used, last, sum = 0, '', 0, 0, nil, 0
  if value then
    local entries = (#value - #tail - SLIDING_VALUE_BYTES) / ENTRY_BYTES
    -- Joining strings one by one does not suit a long log.
    if entries < 1 or entries > 16 or entries % 1 ~= 0 then return end
    local _, time, charged, at
    written, found, idle, closes, _, time, charged, at = unpack_at('<dc42ddddd', value)
    if found ~= middle or written > micros then return end
    local elapsed = (micros - written) * 1000
    idle, closes = idle - elapsed, closes - elapsed
    for entry = 1, entries do
      if entry > 1 then time, charged, at = unpack_at('<dd', value, at) end
      if time - elapsed + period > 0 then
        if last then older = older .. pack('<dd', last, sum) end
        length, used, last, sum = length + 1, used + charged, time - elapsed, charged
      end
    end
  end
  if used + units > quota then return end
  if not last or (closes <= 0 and length < max_entries) then
    if last then older = older .. pack('<dd', last, sum) end
    length, closes, sum = length + 1, slice, 0
  end
  value = pack('<dc0dddc0ddc0', micros, middle, period, closes, length, older, 0, sum + units, tail)
  return value, period, idle
end

local first_key, at, replies, run_batch, expiry, expiry_text = 1, 1, 1, nil, nil, nil
while first_key <= #keys do
  local run_length, position, ops, op, cost, count = unpack_at('<HHHBdd', runs, at)
  local params, middle, tail, all_taken, kind, period, a, b, c = ARGV[position]
  if ops == 1 and op == TAKE and #params < 2 * PARAMS_BYTES then
    middle, all_taken = pack('<dBc33', 0, 1, params), pack('<d', count)
    tail, kind, period, a, b, c = string.sub(params, PARAMS_BYTES + 1), unpack_at('<Bdddd', params)
  end

  for index = first_key, first_key + run_length - 1 do
    local value, idle, was_idle
    if middle then
      value, idle, was_idle = take_at_once(values[index], middle, tail, cost, count, kind, period, a, b, c)
    end
    if value then
      reply[replies + 1], reply[replies + 2], replies = all_taken, value, replies + 2
    else
      run_batch = run_batch or load_algorithms(micros, reply, runs)
      value, idle, was_idle = run_batch(values[index], params, ops, at + HEADER_BYTES)
      replies = #reply
    end

    if value then
      -- A key outlives the second of the clock in which it will be idle, so its expiry often stands.
      local last_second = (into_second + idle) / 1e9
      last_second = last_second - last_second % 1
      local into_last = was_idle and into_second + was_idle - last_second * 1e9
      if into_last and into_last > 0 and into_last < 1e9 then
        call('SET', keys[index], value, 'KEEPTTL')
      else
        -- Redis is slow to turn a number into text.
        if last_second ~= expiry then
          expiry, expiry_text = last_second, string.format('%d', last_second + 2)
        end
        call('SET', keys[index], value, 'EX', expiry_text)
      end
    end
  end
  first_key, at = first_key + run_length, at + HEADER_BYTES + ops * OP_BYTES
end
return table.concat(reply)
