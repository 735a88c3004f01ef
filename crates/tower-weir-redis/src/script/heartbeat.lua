-- Notes that an instance is alive or has left, and returns the directory of groups. A group is the
-- instances that have the same rules.
--
-- KEYS: the directory, and the sorted set of this group's instances.
-- ARGV: the group's rules, the instance's id, its time to live in seconds, and 1 unless it leaves.
local rules, instance, ttl, is_present = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1'
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

redis.call('ZADD', KEYS[2], is_present and now or 0, instance)
redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', now - ttl)
-- The clock may have stepped back.
redis.call('ZREMRANGEBYSCORE', KEYS[2], now + ttl, '+inf')
redis.call('EXPIRE', KEYS[2], ttl)

-- An entry is when the group last reported, its size, and its rules after their length in bytes.
local ENTRY = '<dddc0'
local size = redis.call('ZCARD', KEYS[2])
local entries = { size > 0 and struct.pack(ENTRY, now, size, #rules, rules) or '' }
local directory, at = redis.call('MGET', KEYS[1])[1] or '', 1
while at <= #directory do
  local is_entry, reported, _, its_rules, after = pcall(struct.unpack, ENTRY, directory, at)
  if not is_entry then break end
  if its_rules ~= rules and math.abs(now - reported) < ttl then
    entries[#entries + 1] = string.sub(directory, at, after - 1)
  end
  at = after
end
directory = table.concat(entries)
redis.call('SET', KEYS[1], directory, 'EX', ttl)
return directory
