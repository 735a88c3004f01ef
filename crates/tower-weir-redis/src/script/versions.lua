-- Notes which version of its policy an instance runs, and returns the lines of all instances.
--
-- KEYS 5: a string with a line "INSTANCE EXPIRY TEXT" for each instance, the expiry in Unix seconds.
-- ARGV 2 to 4 are those of heartbeat.lua. ARGV 8 is the instance's text, which may be empty.
local instance, ttl, is_present, text = ARGV[2], tonumber(ARGV[3]), ARGV[4] == '1', ARGV[8]
if is_present and text == '' then return '' end
local now = tonumber(redis.call('TIME')[1])

local lines = {}
if is_present then lines[1] = string.format('%s %d %s\n', instance, now + ttl, text) end
local stored = redis.call('MGET', KEYS[5])[1] or ''
for line, other, expiry in string.gmatch(stored, '((%d+) (%d+) [^\n]*\n)') do
  if other ~= instance and expiry - now > 0 and expiry - now <= 2 * ttl then
    lines[#lines + 1] = line
  end
end
lines = table.concat(lines)
if lines ~= stored then redis.call('SET', KEYS[5], lines, 'EX', ttl) end
return lines
