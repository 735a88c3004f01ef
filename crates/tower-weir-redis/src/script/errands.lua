-- Runs errands on rate limits. Just above it, limits.lua is made the body of `arithmetic`.
--
-- KEYS: one for each errand. ARGV[1]: for each errand, the position in ARGV of its shapes and the
-- number of its steps, then the steps. The reply is the time, then for each errand its verdicts
-- and its value. Numbers are little-endian doubles. docs/redis.md lays the value out.

local call, pack, unpack_at, keys, errands = redis.call, struct.pack, struct.unpack, KEYS, ARGV[1]
local BUCKET, TAKE, HEAD_BYTES, STEP_BYTES, SHAPE_BYTES, LONE_BUCKET_BYTES = 1, 1, 4, 25, 33, 66

local clock = call('TIME')
local into_second = clock[2] * 1000
local micros = clock[1] * 1e6 + into_second / 1000
local values, reply = call('MGET', unpack(keys)), { pack('<d', micros), nil, nil, nil }
local at, several, rewritten, expiry, expiry_text, run = 1, #keys > 1, nil, nil, nil, nil
local shapes, kind, interval, depth, free

for index = 1, #keys do
  local key, counts_for, counted_for = keys[index], nil, nil
  local value = rewritten and rewritten[key] or values[index]
  local position, steps, step, cost, count = unpack_at('<HHBdd', errands, at)
  if shapes ~= ARGV[position] then
    shapes = ARGV[position]
    kind, interval, depth, free = unpack_at('<Bxxxxxxxxddd', shapes)
  end

  -- Setting `arithmetic` up takes longer than a round trip on loopback, so the usual errand does
  -- without it: one take that a lone bucket has room for.
  if steps == 1 and step == TAKE and kind == BUCKET and #shapes == SHAPE_BYTES then
    local level = not value and 0
    if value and #value == LONE_BUCKET_BYTES then
      local written, line, shape, idle, stored = unpack_at('<ddxc33dd', value)
      if shape == shapes and line == 0 and written <= micros then
        local elapsed = (micros - written) * 1000
        level, counted_for = stored - 16 * elapsed, idle - elapsed
        if level <= -16 then level = 0 end
      end
    end
    local span = cost * interval
    span = span + -span % 1
    if level and level + (count - 1) * span <= free and level + count * span <= depth then
      level = level + count * span
      counts_for = level / 16
      value = pack('<ddBc33dd', micros, 0, 1, shapes, counts_for, level)
      reply[#reply + 1] = pack('<d', count)
    end
  end
  if not counts_for then
    run = run or arithmetic(micros, reply, errands)
    value, counts_for, counted_for = run(value, shapes, steps, at + HEAD_BYTES)
  end

  if counts_for then
    -- A key outlives the second of the clock in which it will be idle, so its expiry often stands.
    local last_second = (into_second + counts_for) / 1e9
    last_second = last_second - last_second % 1
    if counted_for and into_second + counted_for > last_second * 1e9 then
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
