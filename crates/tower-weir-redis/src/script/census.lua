-- Notes that the instance ARGV[1] is alive, and counts those heard from in ARGV[2] seconds.
local clock, lapse = redis.call('TIME'), tonumber(ARGV[2])
local now = clock[1] + clock[2] / 1e6
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - lapse)
-- The clock may have stepped back.
redis.call('ZREMRANGEBYSCORE', KEYS[1], now + lapse, '+inf')
redis.call('ZADD', KEYS[1], now, ARGV[1])
redis.call('EXPIRE', KEYS[1], lapse)
return redis.call('ZCARD', KEYS[1])
