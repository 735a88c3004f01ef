-- Succeeds only on a server that can run the other scripts and takes writes. KEYS[1] is its own.
local function fails(...)
  local reply = redis.pcall(...)
  return type(reply) == 'table' and reply.err
end

redis.call('MGET', KEYS[1])
redis.call('SET', KEYS[1], struct.pack('B', 0), 'EX', 5)
if fails('SET', KEYS[1], '', 'KEEPTTL') then
  return redis.error_reply('ERR tower-weir needs Redis 6.0 or later: this server lacks SET KEEPTTL')
end
local refusal = fails('TIME')
if refusal then
  return redis.error_reply('ERR tower-weir needs scripts that may call TIME: ' .. refusal)
end
return 1
