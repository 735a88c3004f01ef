-- Renews one holder's lease on a key's concurrency slots, and grants it more if they are free.
--
-- KEYS: a string with a line "HOLDER COUNT EXPIRY" for each holder, the expiry in Unix milliseconds.
-- ARGV: the holder, the slots it holds, the slots it wants, the limit, and the lease in seconds.
local holder = ARGV[1]
local held, wanted = tonumber(ARGV[2]), tonumber(ARGV[3])
local max, lease = tonumber(ARGV[4]), tonumber(ARGV[5])
local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local latest_expiry = now + lease * 1000

local lines, taken = {}, held
local function keep(whose, count, expiry)
  lines[#lines + 1] = string.format('%s %d %d', whose, count, expiry)
end

local stored = redis.call('MGET', KEYS[1])[1] or ''
for other, count, expiry in string.gmatch(stored, '(%d+) (%d+) (%d+)') do
  if other ~= holder and tonumber(expiry) > now then
    taken = taken + count
    -- The clock may have stepped back, which must not lengthen a dead holder's lease.
    keep(other, count, math.min(expiry, latest_expiry))
  end
end

local granted = math.max(0, math.min(wanted, max - taken))
if held + granted > 0 then keep(holder, held + granted, latest_expiry) end
if #lines > 0 then
  redis.call('SET', KEYS[1], table.concat(lines, '\n'), 'EX', lease)
else
  -- This deletes it, with no need for the right to DEL.
  redis.call('EXPIRE', KEYS[1], 0)
end
return granted
