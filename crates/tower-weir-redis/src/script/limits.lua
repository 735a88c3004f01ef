-- The arithmetic of every limit, which follows tower-weir-rate's `Meter`. This is the body of a
-- function in errands.lua. It returns a function that runs one errand and adds its verdicts to
-- `reply`.
--
-- Times are nanoseconds from the present, and a bucket's are sixteenths of those. That keeps them
-- within the 53 bits that a double holds exactly.

local micros, reply, errands = ...
local pack, unpack_at, sub = struct.pack, struct.unpack, string.sub
local ceil, floor, fmod, max, min = math.ceil, math.floor, math.fmod, math.max, math.min

local BUCKET, FIXED, SLIDING = 1, 2, 3
local TAKE, CHARGE, REFUND, LEAVE, RESET = 1, 2, 3, 4, 5
local SHAPE_BYTES, PAST, LONGEST, GREATEST_SUM = 33, -2 ^ 62, 2 ^ 59, 2 ^ 53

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

-- A turn is rounded up to a nanosecond, so a bucket that emptied within the last is not yet empty.
local function level_at(limit, time)
  local level = limit.level - 16 * time
  return level > -16 and level or 0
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
    local spare = level_to_go - level_at(limit, time)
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
    local level = level_at(limit, time)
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

-- A bucket keeps what drains in `kept` nanoseconds, and all of a charge that has drained by now.
local function refund(limit, charged, cost, kept)
  if limit.kind == BUCKET then
    if -16 * charged <= limit.depth then
      limit.level = limit.level - max(ceil(cost * limit.interval) - 16 * kept, 0)
    end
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
    idle = idle or (limit.used > 0 and limit.ends or PAST)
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

-- Gives the time for which the value was to count, or nothing if the clock has stepped back.
local function load(value, own)
  local written, line_then, stored, at = unpack_at('<ddB', value)
  -- A step back of the clock counts as no time.
  local elapsed, found, positions = max(micros - written, 0) * 1000, 0, nil
  line, changed = max(line_then - elapsed, 0), micros < written
  local counted_for = not changed and line_then - elapsed
  for position = 1, stored do
    local limit, idle = limit_of(sub(value, at, at + SHAPE_BYTES - 1)), nil
    at, idle = read(limit, value, at + SHAPE_BYTES, elapsed)
    if counted_for and idle > counted_for then counted_for = idle end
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
  return counted_for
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

-- How many times, up to `count`, `cost` may go at the line's end, and when it may go once.
local function room_in_all(cost, count)
  local turn = line
  for position = 1, owned do
    local times, when = room(held[position], line, cost)
    if times < count then count = times end
    if when and when > turn then turn = when end
  end
  return count, turn
end

-- Says how many go at once, then the turn of each of the rest, up to the first that is too late.
local function take(cost, count, longest_wait)
  local at_once = line == 0 and room_in_all(cost, count) or 0
  reply[#reply + 1] = pack('<d', at_once)
  if at_once > 0 then charge_all(0, cost, at_once) end
  while at_once < count do
    local _, turn = room_in_all(cost, 1)
    reply[#reply + 1] = pack('<d', turn)
    if turn > longest_wait then return end
    charge_all(turn, cost, 1)
    count = count - 1
  end
end

local owns = {}

local function limits_of(shapes)
  local own = {}
  for at = 1, #shapes, SHAPE_BYTES do
    local limit = limit_of(sub(shapes, at, at + SHAPE_BYTES - 1))
    own[#own + 1], own[limit] = limit, true
  end
  owns[shapes] = own
  return own
end

-- Gives the key's new value, and if that must be stored, the time for which it counts and that for
-- which the old one was to.
return function(value, shapes, steps, at)
  local own = owns[shapes] or limits_of(shapes)
  start_afresh(own)
  -- A value that something else has written is replaced.
  local is_ours, counted_for = true, nil
  if value then is_ours, counted_for = pcall(load, value, own) end
  if not is_ours then start_afresh(own) end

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
    if idle > last then last = idle end
  end
  return value, changed and last, is_ours and counted_for
end
