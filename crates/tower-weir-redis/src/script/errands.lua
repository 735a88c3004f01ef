-- Runs errands on rate limits. Just above it, limits.lua is made the body of `arithmetic`.
--
-- KEYS: one for each errand. ARGV[1]: for each errand, the position in ARGV of its shapes and the
-- number of its steps, then the steps. The reply is the time, then for each errand its verdicts
-- and its value. Numbers are little-endian doubles. docs/redis.md lays the value out.

local call, pack, unpack_at, keys, errands = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local BUCKET, FIXED, TAKE = 1, 2, 1
local HEAD_BYTES, STEP_BYTES, SHAPE_BYTES, LEAST_VALUE_BYTES = 4, 25, 33, 66

local clock = call('TIME')
local into_second = clock[2] * 1000
local micros = clock[1] * 1e6 + into_second / 1000
local values, reply = call('MGET', unpack(keys)), { pack('<d', micros), nil, nil, nil }
local at, several, rewritten, expiry, expiry_text, run = 1, #keys > 1, nil, nil, nil, nil

-- With `arithmetic`, a call takes Redis twice as long for one key, and half as long again for many.
-- So the usual errand does without it: one take that a lone limit has room for, with no one waiting.
-- If this is one, it gives the new value and the times that `arithmetic` would.
local function take_at_once(value, cost, count, shape, kind, period, a, b, c)
  local elapsed, idle, first, from = 0, nil, 0, nil
  if value then
    if #value < LEAST_VALUE_BYTES then return end
    local written, line, limits, stored
    written, line, limits, stored, idle, first, from = unpack_at('<ddBc33dd', value)
    if stored ~= shape or limits ~= 1 or line > 0 or written > micros then return end
    elapsed = (micros - written) * 1000
    idle = idle - elapsed
  end

  if kind == BUCKET then
    local level, span, depth, free = first - 16 * elapsed, cost * a, b, c
    span = span + -span % 1
    if level <= -16 then level = 0 end
    if level + (count - 1) * span > free or level + count * span > depth then return end
    level = level + count * span
    return pack('<ddBc33dd', micros, 0, 1, shape, level / 16, level), level / 16, idle
  end

  local units, most_units = cost * count, a
  if kind == FIXED then
    local ends, phase = first - elapsed, b
    if ends > 0 then
      units = units + unpack_at('<d', value, from)
    elseif period % 1000 == 0 then
      ends = period - (micros % (period / 1000) * 1000 + phase) % period
    end
    if ends <= 0 or units > most_units then return end
    return pack('<ddBc33ddd', micros, 0, 1, shape, ends, ends, units), ends, idle
  end

  local closes, slice, most_entries = first - elapsed, b, c
  local older, length, used, stored, last, sum = '', 0, 0, 0, nil, 0
  if value then stored, from = unpack_at('<d', value, from) end
  -- Joining strings one by one does not suit a long log.
  if stored > 16 then return end
  for _ = 1, stored do
    local time, charged
    time, charged, from = unpack_at('<dd', value, from)
    if time - elapsed + period > 0 then
      if last then older = older .. pack('<dd', last, sum) end
      length, used, last, sum = length + 1, used + charged, time - elapsed, charged
    end
  end
  if used + units > most_units then return end
  if not last or (closes <= 0 and length < most_entries) then
    if last then older = older .. pack('<dd', last, sum) end
    length, closes, sum = length + 1, slice, 0
  end
  local format = '<ddBc33dddc0dd'
  return pack(format, micros, 0, 1, shape, period, closes, length, older, 0, sum + units), period, idle
end

local shapes, kind, period, a, b, c
for index = 1, #keys do
  local key, counts_for, counted_for = keys[index], nil, nil
  local value = rewritten and rewritten[key] or values[index]
  local position, steps, step, cost, count = unpack_at('<HHBdd', errands, at)
  if shapes ~= ARGV[position] then
    shapes = ARGV[position]
    kind, period, a, b, c = unpack_at('<Bdddd', shapes)
  end
  local taken
  if steps == 1 and step == TAKE and #shapes == SHAPE_BYTES then
    taken, counts_for, counted_for = take_at_once(value, cost, count, shapes, kind, period, a, b, c)
  end
  if taken then
    reply[#reply + 1], value = pack('<d', count), taken
  else
    run = run or arithmetic(micros, reply, errands)
    value, counts_for, counted_for = run(value, shapes, steps, at + HEAD_BYTES)
  end

  if counts_for then
    -- A key outlives the second of the clock in which it will be idle, so its expiry often stands.
    local last_second = (into_second + counts_for) / 1e9
    last_second = last_second - last_second % 1
    local into_last = counted_for and into_second + counted_for - last_second * 1e9
    if into_last and into_last > 0 and into_last < 1e9 then
      call('SET', key, value, 'KEEPTTL')
    else
      -- Redis is slow to turn a number into text.
      if last_second ~= expiry then
        expiry, expiry_text = last_second, string.format('%d', last_second + 2)
      end
      call('SET', key, value, 'EX', expiry_text)
    end
    if several then
      rewritten = rewritten or {}
      rewritten[key] = value
    end
  end
  reply[#reply + 1], at = value, at + HEAD_BYTES + steps * STEP_BYTES
end
return table.concat(reply)
