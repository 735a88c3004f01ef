-- Appends an instance's changes to the log of blocks, and returns what it has not yet read.
--
-- KEYS 3 and 4: the head, "EPOCH LENGTH COMPACTED_LENGTH EXPIRY", and the log.
-- ARGV 5 to 7: the epoch that the instance last read, how far it read, and its changes.
--
-- An entry is six little-endian 64-bit numbers and a byte: the digests of the rule and of the key,
-- the fingerprint, when it was changed, when the block ends, when the entry may go (all in Unix
-- milliseconds), and 1 for a ban. Rewriting the log begins a new epoch, and readers start over.
local ENTRY_SIZE, TIMES_AT, SLACK = 49, 24, 16384
local read_epoch, read_length, changes = ARGV[5], tonumber(ARGV[6]), ARGV[7]

local head = redis.call('MGET', KEYS[3])[1] or ''
local epoch, length, compacted, expiry = string.match(head, '^(%d+) (%d+) (%d+) (%d+)$')
epoch, length = epoch or '', tonumber(length) or 0
if changes == '' and (epoch == '' or (epoch == read_epoch and length == read_length)) then
  return { epoch, length, '' }
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function times_of(log, at) return struct.unpack('<I8I8I8', log, at + TIMES_AT) end

-- Keeps the latest version of each key's entry, unless it may go.
local function compact(log)
  local latest, kept = {}, {}
  for at = 1, #log - ENTRY_SIZE + 1, ENTRY_SIZE do
    local key = string.sub(log, at, at + 15)
    local changed, ends = times_of(log, at)
    local best = latest[key]
    if not best or changed > best.changed or (changed == best.changed and ends > best.ends) then
      latest[key] = { at = at, changed = changed, ends = ends }
    end
  end
  for _, best in pairs(latest) do
    local _, _, keep_until = times_of(log, best.at)
    if keep_until > now then kept[#kept + 1] = string.sub(log, best.at, best.at + ENTRY_SIZE - 1) end
  end
  return table.concat(kept)
end

local log = redis.call('MGET', KEYS[4])[1] or ''
-- Redis may have evicted one of the two keys and not the other.
local is_broken = epoch == '' or #log ~= length
if changes ~= '' or is_broken then
  if is_broken then log = '' end
  expiry = tonumber(expiry) or 0
  for at = 1, #changes, ENTRY_SIZE do
    local _, _, keep_until = times_of(changes, at)
    expiry = math.max(expiry, keep_until)
  end
  log = log .. changes
  if is_broken or #log > 2 * compacted + SLACK then
    log = compact(log)
    epoch, compacted = string.format('%s%06d', clock[1], clock[2]), #log
  end
  local ttl = math.max(1, math.ceil((expiry - now) / 1000))
  redis.call('SET', KEYS[4], log, 'EX', ttl)
  redis.call('SET', KEYS[3], string.format('%s %d %d %.0f', epoch, #log, compacted, expiry), 'EX', ttl)
end
-- A rewrite may have dropped the instance's changes, and it must still hear that they arrived.
return { epoch, #log, epoch == read_epoch and string.sub(log, read_length + 1) or log .. changes }
