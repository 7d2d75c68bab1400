-- Makes store(key, value, life, exists, in_place), which writes a limiter with a TTL, and gives an
-- error table if that fails.
return function(now)
    local latest_life, expiry
    return function(key, value, life, exists, in_place)
        if life ~= latest_life and not in_place then
            -- A key lasts through the millisecond of its expiry, which must not have come yet.
            latest_life, expiry = life, string.format("%d", (now + math.max(life, 1000)) / 1000)
        end
        local reply
        if in_place then
            reply = redis.pcall("SETRANGE", key, "0", value)
        elseif exists then
            reply = redis.pcall("SET", key, value, "PXAT", expiry)
        else
            -- MGET does not tell a missing key from one of another type. With GET, SET refuses the
            -- latter, and answers the former with false, which is cheaper to make than an OK.
            reply = redis.pcall("SET", key, value, "PXAT", expiry, "GET")
        end
        if reply and type(reply) == "table" and reply.err then
            return string.find(reply.err, "WRONGTYPE")
                and { err = "WRONGTYPE the key holds something other than a limiter" }
                or { err = reply.err .. (in_place and " (SETRANGE)" or " (SET)") }
        end
    end
end
