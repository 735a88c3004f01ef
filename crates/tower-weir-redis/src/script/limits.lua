-- Runs steps on rate limits. It follows the arithmetic of tower-weir-rate's `Meter`.
--
-- KEYS: one for each errand. ARGV[1]: for each errand, the position in ARGV of its shapes and the
-- number of its steps, then the steps. The reply is the time, then for each errand its verdicts
-- and its value. Numbers are little-endian doubles. docs/redis.md lays the value out.
--
-- Times are nanoseconds from the present, and a bucket's are sixteenths of those. That keeps them
-- within the 53 bits that a double holds exactly.

local pack, unpack_at, sub = struct.pack, struct.unpack, string.sub
local ceil, floor, fmod, max, min = math.ceil, math.floor, math.fmod, math.max, math.min

local BUCKET, FIXED, SLIDING = 1, 2, 3
local TAKE, CHARGE, REFUND, LEAVE, RESET = 1, 2, 3, 4, 5
local SHAPE_BYTES, PAST, LONGEST, GREATEST_SUM = 33, -2 ^ 62, 2 ^ 59, 2 ^ 53

local clock = redis.call('TIME')
local micros = clock[1] * 1e6 + clock[2]

-- A limit is a table of its shape, and of the state of the key at hand:
--   bucket:  `level`, which may be below zero
--   fixed:   `ends` and `used`
--   sliding: `closes`, `used`, and `length` entries, each a last charge and a sum, in the array
local limits_by_shape = {}

local function limit_of(shape)
  local limit = limits_by_shape[shape]
  if not limit then
    local kind, period, a, b, c = unpack_at('<Bdddd', shape)
    if kind == BUCKET then
      limit = { shape = shape, kind = kind, period = period, interval = a, depth = b, free = c, level = 0 }
    elseif kind == FIXED then
      limit = { shape = shape, kind = kind, period = period, count = a, phase = b, ends = 0, used = 0 }
    else
      assert(kind == SLIDING)
      limit = { shape = shape, kind = kind, period = period, count = a, slice = b, most = c }
    end
    limits_by_shape[shape] = limit
  end
  return limit
end

local function clear(limit)
  if limit.kind == BUCKET then
    limit.level = 0
  elseif limit.kind == FIXED then
    limit.ends, limit.used = PAST, 0
  else
    limit.closes, limit.used, limit.length = PAST, 0, 0
  end
end

local function window_end(limit, time)
  local period, into = limit.period, nil
  if fmod(period, 1000) == 0 then
    into = fmod(micros, period / 1000) * 1000
  else
    into = fmod(fmod(micros, period) * 1000, period)
  end
  return time + period - fmod(into + limit.phase + time, period)
end

-- The units that count at `time`, and for a sliding window the first entry that does.
local function used_at(limit, time)
  if limit.kind == BUCKET then
    return max(limit.level - 16 * time, 0) / limit.interval
  elseif limit.kind == FIXED then
    return time < limit.ends and limit.used or 0
  end
  local used, first = limit.used, 1
  while first <= limit.length and limit[2 * first - 1] + limit.period <= time do
    used, first = used - limit[2 * first], first + 1
  end
  return used, first
end

-- How many times `cost` may go at `time`. If none, also when it may.
local function room(limit, time, cost)
  if limit.kind == BUCKET then
    local span = ceil(cost * limit.interval)
    local level_to_go = max(min(limit.free, limit.depth - span), 0)
    local spare = level_to_go - max(limit.level - 16 * time, 0)
    if spare >= 0 then return floor(spare / span) + 1 end
    return 0, time + ceil(-spare / 16)
  end
  local used, entry = used_at(limit, time)
  local excess = used + cost - limit.count
  if excess <= 0 then return floor(-excess / cost) + 1 end
  if limit.kind == FIXED then return 0, limit.ends end
  while excess > 0 and entry <= limit.length do
    excess, time, entry = excess - limit[2 * entry], limit[2 * entry - 1] + limit.period, entry + 1
  end
  return 0, time
end

local function drop_entries(limit, first, count)
  for index = 2 * first - 1, 2 * (limit.length - count) do
    limit[index] = limit[index + 2 * count]
  end
  limit.length = limit.length - count
end

-- `capped` keeps a bucket out of debt for what other limits admitted.
local function charge(limit, time, cost, times, capped)
  if limit.kind == BUCKET then
    local level = max(limit.level - 16 * time, 0)
    local most = capped and max(level, limit.depth) or 16 * LONGEST
    limit.level = 16 * time + min(level + times * ceil(cost * limit.interval), most)
    return
  end
  local used, first = used_at(limit, time)
  cost = min(cost * times, GREATEST_SUM - used)
  limit.used = used + cost
  if limit.kind == FIXED then
    if time >= limit.ends then limit.ends = window_end(limit, time) end
    return
  end
  if first > 1 then drop_entries(limit, 1, first - 1) end
  local length = limit.length
  if length == 0 or (time >= limit.closes and length < limit.most) then
    limit.length, limit.closes = length + 1, time + limit.slice
    limit[2 * length + 1], limit[2 * length + 2] = time, cost
  else
    limit[2 * length - 1], limit[2 * length] = max(limit[2 * length - 1], time), limit[2 * length] + cost
  end
end

-- A bucket keeps what drains in `kept` nanoseconds.
local function refund(limit, charged, cost, kept)
  if limit.kind == BUCKET then
    limit.level = limit.level - max(ceil(cost * limit.interval) - 16 * kept, 0)
  elseif limit.kind == FIXED then
    if charged < limit.ends and charged >= limit.ends - limit.period then
      limit.used = max(limit.used - cost, 0)
    end
  elseif limit.length > 0 and limit[2 * limit.length - 1] < charged + limit.period then
    for entry = 1, limit.length do
      if limit[2 * entry - 1] >= charged then
        cost = min(cost, limit[2 * entry])
        limit[2 * entry], limit.used = limit[2 * entry] - cost, limit.used - cost
        if limit[2 * entry] == 0 then
          if entry == limit.length then limit.closes = PAST end
          drop_entries(limit, entry, 1)
        end
        return
      end
    end
  end
end

-- Reads a limit's state from `value` at `at`. Gives where it ends, and when it was to be idle.
local function read(limit, value, at, elapsed)
  local idle, a, b
  if limit.kind == BUCKET then
    idle, a, at = unpack_at('<dd', value, at)
    limit.level = a - 16 * elapsed
  elseif limit.kind == FIXED then
    idle, a, b, at = unpack_at('<ddd', value, at)
    limit.ends, limit.used = a - elapsed, b
  else
    idle, a, b, at = unpack_at('<ddd', value, at)
    limit.closes, limit.length, limit.used = a - elapsed, b, 0
    for entry = 1, limit.length do
      a, b, at = unpack_at('<dd', value, at)
      limit[2 * entry - 1], limit[2 * entry], limit.used = a - elapsed, b, limit.used + b
    end
  end
  return at, idle - elapsed
end

-- Appends a limit to `value`. Also gives when it will be idle, unless `idle` says.
local function write(limit, value, idle)
  if limit.kind == BUCKET then
    idle = idle or limit.level / 16
    return value .. limit.shape .. pack('<dd', idle, limit.level), idle
  elseif limit.kind == FIXED then
    idle = idle or limit.ends
    return value .. limit.shape .. pack('<ddd', idle, limit.ends, limit.used), idle
  end
  local numbers = 2 * limit.length
  idle = idle or (numbers > 0 and limit[numbers - 1] + limit.period or PAST)
  local format = '<ddd' .. string.rep('d', numbers)
  return value .. limit.shape .. pack(format, idle, limit.closes, limit.length, unpack(limit, 1, numbers)), idle
end

-- The key at hand. `held` is its limits: first the `owned` of the asker, then those of instances
-- with other rates, which are charged too until the time in `lapses`.
local held, owned, holding, lapses, line, changed = {}, 0, 0, {}, 0, false

local function inherit(limit, position, positions)
  local source
  for other = holding, owned + 1, -1 do
    if held[other].period == limit.period then source = held[other] end
  end
  source = source or positions[position]
  if not source then return end
  if source.kind == SLIDING and limit.kind == SLIDING then
    for entry = select(2, used_at(source, line)), source.length do
      charge(limit, source[2 * entry - 1], source[2 * entry], 1)
    end
  elseif used_at(source, line) > 0 then
    local used = used_at(source, line)
    charge(limit, line, limit.kind == BUCKET and used or ceil(used), 1, true)
  end
end

local function load(value, own)
  local written, line_then, stored, at = unpack_at('<ddB', value)
  -- A step back of the clock counts as no time.
  local elapsed, found, positions = max(micros - written, 0) * 1000, 0, nil
  line, changed = max(line_then - elapsed, 0), micros < written
  for position = 1, stored do
    local limit, idle = limit_of(sub(value, at, at + SHAPE_BYTES - 1)), nil
    at, idle = read(limit, value, at + SHAPE_BYTES, elapsed)
    if own[limit] then
      found = found + 1
    elseif idle > 0 and holding < 3 * owned then
      holding, positions = holding + 1, positions or {}
      held[holding], lapses[holding], positions[position] = limit, idle, limit
    end
  end
  if found < owned and positions then
    changed = true
    for position = 1, owned do
      if not string.find(value, held[position].shape, 1, true) then
        inherit(held[position], position, positions)
      end
    end
  end
end

local function start_afresh(own)
  owned, holding, line, changed = #own, #own, 0, false
  for position = 1, owned do
    held[position] = own[position]
    clear(own[position])
  end
end

local function charge_all(time, cost, times)
  for position = 1, holding do
    charge(held[position], time, cost, times, position > owned)
  end
  line, changed = time, true
end

local reply, replied = { pack('<d', micros) }, 1

-- Says how many go at once, then the turn of each of the rest, up to the first that is too late.
local function take(cost, count, longest_wait)
  local said = false
  while count > 0 do
    local fit, turn = count, line
    for position = 1, owned do
      local times, when = room(held[position], line, cost)
      fit, turn = min(fit, times), max(turn, when or line)
    end
    if not said then
      fit, said = line == 0 and fit or 0, true
      replied = replied + 1
      reply[replied] = pack('<d', fit)
      if fit > 0 then charge_all(0, cost, fit) end
      count = count - fit
    else
      replied = replied + 1
      reply[replied] = pack('<d', turn)
      if turn > longest_wait then return end
      charge_all(turn, cost, 1)
      count = count - 1
    end
  end
end

local owns, seconds = {}, {}
for position = 2, #ARGV do
  local own = {}
  for at = 1, #ARGV[position], SHAPE_BYTES do
    local limit = limit_of(sub(ARGV[position], at, at + SHAPE_BYTES - 1))
    own[#own + 1], own[limit] = limit, true
  end
  owns[position] = own
end

local errands, at, values, rewritten = ARGV[1], 1, redis.call('MGET', unpack(KEYS)), {}
for index = 1, #KEYS do
  local key, shapes, steps = KEYS[index], nil, nil
  shapes, steps, at = unpack_at('<HH', errands, at)
  local own, value = owns[shapes], rewritten[key] or values[index]
  start_afresh(own)
  -- A value that something else has written is replaced.
  if value and not pcall(load, value, own) then start_afresh(own) end

  for _ = 1, steps do
    local step, cost, a, b
    step, cost, a, b, at = unpack_at('<Bddd', errands, at)
    if step == TAKE then
      take(cost, a, b)
    elseif step == CHARGE then
      charge_all(line, cost, 1)
    elseif step == REFUND or step == LEAVE then
      local charged = (a - micros) * 1000 + b
      for position = 1, holding do
        refund(held[position], charged, cost, step == LEAVE and max(line - charged, 0) or 0)
      end
      changed = true
    elseif step == RESET then
      start_afresh(own)
      changed = true
    end
  end

  local last = line
  value = pack('<ddB', micros, line, holding)
  for position = 1, holding do
    local idle
    value, idle = write(held[position], value, position > owned and lapses[position])
    last = max(last, idle)
  end
  if changed then
    -- Redis is slow to turn a number into text.
    local expiry = floor(last / 1e9) + 2
    seconds[expiry] = seconds[expiry] or string.format('%.0f', expiry)
    redis.call('SET', key, value, 'EX', seconds[expiry])
    rewritten[key] = value
  end
  replied = replied + 1
  reply[replied] = value
end
return table.concat(reply)
