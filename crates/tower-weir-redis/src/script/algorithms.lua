-- Every algorithm and operation, as tower-weir-rate's `Meter` has them. This is the body of a
-- function in limits.lua. It returns a function that runs one key's batch and adds to `reply`.
--
-- Times are nanoseconds from the present, and GCRA's are ticks: sixteenths of those. That keeps
-- them within the 53 bits that a double holds exactly.

local micros, reply, runs = ...
local pack, unpack_at, sub = struct.pack, struct.unpack, string.sub
local ceil, floor, fmod, max, min = math.ceil, math.floor, math.fmod, math.max, math.min

local GCRA, FIXED, SLIDING = 1, 2, 3
local TAKE, CHARGE, REFUND, CANCEL, RESET, PEEK, IMPORT, READ_LIMITS = 1, 2, 3, 4, 5, 6, 7, 8
local PARAMS_BYTES, LONG_AGO, MAX_SPAN, MAX_SUM, DAY_MICROS = 33, -2 ^ 62, 2 ^ 59, 2 ^ 53, 864e8

-- A limit is a table of its parameters, and of the state of the key at hand:
--   GCRA:    `tat`, the theoretical arrival time, which is below zero once it has passed
--   fixed:   `ends` and `used`
--   sliding: `closes`, `used`, and `length` entries, each a last charge and a sum, in the array
local limits_by_params = {}

local function limit_of(params)
  local limit = limits_by_params[params]
  if not limit then
    local kind, period, a, b, c = unpack_at('<Bdddd', params)
    if kind == GCRA then
      limit = { emission_interval = a, max_backlog = b, max_tolerance = c }
    elseif kind == FIXED then
      limit = { quota = a, phase = b, is_month = c == 1 }
    else
      assert(kind == SLIDING)
      limit = { quota = a, slice = b, max_entries = c }
    end
    limit.params, limit.kind, limit.period = params, kind, period
    limits_by_params[params] = limit
  end
  return limit
end

local function clear(limit)
  if limit.kind == GCRA then
    limit.tat = LONG_AGO
  elseif limit.kind == FIXED then
    limit.ends, limit.used = LONG_AGO, 0
  else
    limit.closes, limit.used, limit.length = LONG_AGO, 0, 0
  end
end

-- The first day of the month after `day`, both in days since 1970. It uses Howard Hinnant's
-- `civil_from_days`, whose years start in March and whose eras are 400 years.
local function next_month(day)
  local of_era = (day + 719468) % 146097
  local year = floor((of_era - floor(of_era / 1460) + floor(of_era / 36524) - floor(of_era / 146096)) / 365)
  local of_year = of_era - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * of_year + 2) / 153)
  if month < 11 then return day - of_year + floor((153 * (month + 1) + 2) / 5) end
  local is_leap = (year + 1) % 4 == 0 and ((year + 1) % 100 ~= 0 or year + 1 == 400)
  return day - of_year + (is_leap and 366 or 365)
end

-- When the fixed window that holds `time` ends. A month's `phase` is its offset from UTC.
local function window_end(limit, time)
  if limit.is_month then
    local day = floor((micros + floor((time + limit.phase) / 1000)) / DAY_MICROS)
    return (next_month(day) * DAY_MICROS - micros) * 1000 - limit.phase
  end
  local period, into = limit.period, nil
  if fmod(period, 1000) == 0 then
    into = fmod(micros, period / 1000) * 1000
  else
    into = fmod(fmod(micros, period) * 1000, period)
  end
  into = fmod(into + limit.phase + time, period)
  return into < 0 and time - into or time + period - into
end

-- How far the TAT is ahead of `time`. Times are rounded up to a nanosecond, so a TAT that passed
-- within the last one still counts.
local function backlog_at(limit, time)
  local backlog = limit.tat - 16 * time
  return backlog > -16 and backlog or 0
end

-- The units that count at `time`, and for a sliding window the first entry that does.
local function used_at(limit, time)
  if limit.kind == GCRA then
    return max(limit.tat - 16 * time, 0) / limit.emission_interval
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
  if limit.kind == GCRA then
    local increment = ceil(cost * limit.emission_interval)
    local spare = max(min(limit.max_tolerance, limit.max_backlog - increment), 0) - backlog_at(limit, time)
    if spare >= 0 then return floor(spare / increment) + 1 end
    return 0, time + ceil(-spare / 16)
  end
  local used, entry = used_at(limit, time)
  local excess = used + cost - limit.quota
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

-- Counts `cost`, `times` over. With `no_debt`, a bucket is at most emptied.
local function charge(limit, time, cost, times, no_debt)
  if limit.kind == GCRA then
    local backlog = backlog_at(limit, time)
    local furthest = no_debt and max(backlog, limit.max_backlog) or 16 * MAX_SPAN
    limit.tat = 16 * time + min(backlog + times * ceil(cost * limit.emission_interval), furthest)
    return
  end
  local used, first = used_at(limit, time)
  cost = min(cost * times, MAX_SUM - used)
  limit.used = used + cost
  if limit.kind == FIXED then
    if time >= limit.ends then limit.ends = window_end(limit, time) end
    return
  end
  if first > 1 then drop_entries(limit, 1, first - 1) end
  local length = limit.length
  if length > 0 then time = max(time, limit[2 * length - 1]) end
  if length == 0 or (time >= limit.closes and length < limit.max_entries) then
    limit.length, limit.closes = length + 1, time + limit.slice
    limit[2 * length + 1], limit[2 * length + 2] = time, cost
  else
    limit[2 * length - 1], limit[2 * length] = time, limit[2 * length] + cost
  end
end

-- Counts `units` that were used at an earlier `time`, as far as they still count.
local function import(limit, time, units)
  if units <= 0 then return end
  if limit.kind == GCRA then
    charge(limit, time, units, 1, true)
  elseif (limit.kind == FIXED and window_end(limit, time) or time + limit.period) > 0 then
    charge(limit, time, ceil(units), 1)
  end
end

-- Takes back `cost` of the charge made at `charged`, unless that has run out by itself. A bucket
-- does not give back what refills in `kept` nanoseconds.
local function refund(limit, charged, cost, kept)
  if limit.kind == GCRA then
    if -16 * charged <= limit.max_backlog then
      limit.tat = limit.tat - max(ceil(cost * limit.emission_interval) - 16 * kept, 0)
    end
  elseif limit.kind == FIXED then
    if charged < limit.ends and window_end(limit, charged) > limit.ends - limit.period / 2 then
      limit.used = max(limit.used - cost, 0)
    end
  elseif limit.length > 0 and limit[2 * limit.length - 1] < charged + limit.period then
    for entry = 1, limit.length do
      if limit[2 * entry - 1] >= charged then
        cost = min(cost, limit[2 * entry])
        limit[2 * entry], limit.used = limit[2 * entry] - cost, limit.used - cost
        if limit[2 * entry] == 0 then
          if entry == limit.length then limit.closes = LONG_AGO end
          drop_entries(limit, entry, 1)
        end
        return
      end
    end
  end
end

-- Reads the limit at byte `at` of `value`. Also gives where it ends, and when it was to be idle.
local function read(value, at, elapsed)
  local limit, idle, a, b = limit_of(sub(value, at, at + PARAMS_BYTES - 1))
  at = at + PARAMS_BYTES
  if limit.kind == GCRA then
    idle, a, at = unpack_at('<dd', value, at)
    limit.tat = a - 16 * elapsed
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
  return limit, at, idle - elapsed
end

-- Appends a limit to `value`. Also gives when it will be idle, unless `idle` says.
local function write(limit, value, idle)
  if limit.kind == GCRA then
    idle = idle or limit.tat / 16
    return value .. limit.params .. pack('<dd', idle, limit.tat), idle
  elseif limit.kind == FIXED then
    idle = idle or (limit.used > 0 and limit.ends or LONG_AGO)
    return value .. limit.params .. pack('<ddd', idle, limit.ends, limit.used), idle
  end
  local numbers = 2 * limit.length
  idle = idle or (numbers > 0 and limit[numbers - 1] + limit.period or LONG_AGO)
  local format = '<ddd' .. string.rep('d', numbers)
  return value .. limit.params .. pack(format, idle, limit.closes, limit.length, unpack(limit, 1, numbers)), idle
end

-- The key at hand. The first `own` of its `total` `limits` are the caller's. The rest are foreign:
-- those of instances with other settings, which are charged too until their time in `expiries`.
-- `queue_end` is the last turn that has been given out, or else the present.
-- `last_params` lists the parameters of the stored limits.
local limits, own, total, expiries, queue_end, changed, last_params = {}, 0, 0, {}, 0, false, {}

-- Starts a limit that is new to the key from the foreign one of its period, or else `in_its_place`.
local function inherit(limit, in_its_place, last_write)
  local source = in_its_place
  for other = total, own + 1, -1 do
    if limits[other].period == limit.period then source = limits[other] end
  end
  if not source then return end
  if source.kind == SLIDING and limit.kind == SLIDING then
    for entry = select(2, used_at(source, queue_end)), source.length do
      import(limit, source[2 * entry - 1], source[2 * entry])
    end
    return
  end
  -- The limit changed at some time since the last write, and the key gets the better of both ends.
  import(limit, last_write, used_at(source, last_write))
  if used_at(limit, queue_end) > used_at(source, queue_end) then
    clear(limit)
    import(limit, queue_end, used_at(source, queue_end))
  end
end

-- Gives the time until the value was to be idle, or nothing if the clock has stepped back.
local function load(value, is_own)
  local written, stored_queue_end, stored, at = unpack_at('<ddB', value)
  -- A step back of the clock counts as no time.
  local elapsed, own_found, foreign = max(micros - written, 0) * 1000, 0, nil
  queue_end, changed = max(stored_queue_end - elapsed, 0), micros < written
  local was_idle = not changed and stored_queue_end - elapsed
  for position = 1, stored do
    local limit, idle
    limit, at, idle = read(value, at, elapsed)
    last_params[position] = limit.params
    if was_idle and idle > was_idle then was_idle = idle end
    if is_own[limit] then
      own_found = own_found + 1
    elseif idle > 0 and total < 3 * own then
      total, foreign = total + 1, foreign or {}
      limits[total], expiries[total], foreign[position] = limit, idle, limit
    end
  end
  -- A last byte says how many of the limits the key's last request brought with it.
  last_params.count = min(string.byte(value, at) or 0, stored)
  if own_found < own and foreign then
    changed = true
    for position = 1, own do
      if not string.find(value, limits[position].params, 1, true) then
        inherit(limits[position], foreign[position], stored_queue_end - elapsed)
      end
    end
  end
  return was_idle
end

local function start_afresh(own_limits)
  own, total, queue_end, changed = #own_limits, #own_limits, 0, false
  for position = 1, own do
    limits[position] = own_limits[position]
    clear(limits[position])
  end
end

local function charge_all(time, cost, times)
  for position = 1, total do
    charge(limits[position], time, cost, times, position > own)
  end
  queue_end, changed = time, true
end

-- How many times, up to `count`, `cost` may go at the queue's end, and when it may go once.
local function room_in_all(cost, count)
  local turn = queue_end
  for position = 1, own do
    local times, when = room(limits[position], queue_end, cost)
    if times < count then count = times end
    if when and when > turn then turn = when end
  end
  return count, turn
end

-- Replies how many go at once, then the turn of each of the rest, up to the first that is too late.
local function take(cost, count, max_wait)
  local at_once = queue_end == 0 and room_in_all(cost, count) or 0
  reply[#reply + 1] = pack('<d', at_once)
  if at_once > 0 then charge_all(0, cost, at_once) end
  while at_once < count do
    local _, turn = room_in_all(cost, 1)
    reply[#reply + 1] = pack('<d', turn)
    if turn > max_wait then return end
    charge_all(turn, cost, 1)
    count = count - 1
  end
end

-- A list of limits that is also a set of them, for each string of parameters.
local limit_lists = {}

local function limits_of(params)
  local list = {}
  for at = 1, #params - 1, PARAMS_BYTES do
    local limit = limit_of(sub(params, at, at + PARAMS_BYTES - 1))
    list[#list + 1], list[limit] = limit, true
  end
  limit_lists[params] = list
  return list
end

-- Runs the `ops` operations at byte `at` of `runs`. If the key must be written, it gives the value,
-- the time until that is idle, and the time until the old one was.
return function(stored, params, ops, at)
  local own_limits = limit_lists[params] or limits_of(params)
  start_afresh(own_limits)
  -- A value that something else has written is replaced.
  local is_ours, was_idle = true, nil
  if stored then is_ours, was_idle = pcall(load, stored, own_limits) end
  if not is_ours then start_afresh(own_limits) end

  reply[#reply + 1] = pack('<d', -1)
  local is_read_only = true
  for _ = 1, ops do
    local op, cost, a, b
    op, cost, a, b, at = unpack_at('<Bddd', runs, at)
    if op == TAKE then
      take(cost, a, b)
    elseif op == CHARGE then
      charge_all(queue_end, cost, 1)
    elseif op == REFUND or op == CANCEL then
      local charged = (a - micros) * 1000 + b
      for position = 1, total do
        refund(limits[position], charged, cost, op == CANCEL and max(queue_end - charged, 0) or 0)
      end
      changed = true
    elseif op == RESET then
      start_afresh(own_limits)
      changed = true
    elseif op == IMPORT and b <= own then
      import(limits[b], min((a - micros) * 1000, queue_end), cost)
      changed = true
    elseif op == READ_LIMITS then
      local count = stored and is_ours and last_params.count or 0
      reply[#reply + 1] = string.char(count) .. table.concat(last_params, '', 1, count)
    end
    is_read_only = is_read_only and (op == PEEK or op == READ_LIMITS)
  end

  local value, all_idle = pack('<ddB', micros, queue_end, total), queue_end
  for position = 1, total do
    local idle
    value, idle = write(limits[position], value, position > own and expiries[position])
    if idle > all_idle then all_idle = idle end
  end
  value = value .. sub(params, own * PARAMS_BYTES + 1)
  reply[#reply + 1] = value
  if changed and not is_read_only then return value, all_idle, is_ours and was_idle end
end
