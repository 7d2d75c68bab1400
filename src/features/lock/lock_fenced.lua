-- Reads and writes under a fencing token. A group's keys are the value and its guard, which holds
-- the greatest token that it has seen, and then the lock if that can be checked here too. Its
-- argument is { token, owner or false, new value or false }, and its result is false for a stale
-- token, true for a write, and an array with the value, if there is one, for a read.
local batch = require("batch")
local group = require("group")

local GUARD_LIFE_MS = 30 * 24 * 3600 * 1000
local call = group.call

local function width(argument)
    return argument[2] and 3 or 2
end

return batch.once(group.each(width, function(argument, k)
    local token, owner, value = argument[1], argument[2], argument[3]
    local key, guard = KEYS[k], KEYS[k + 1]
    if owner and redis.pcall("GET", KEYS[k + 2]) ~= owner then
        return false
    end
    if tonumber(token) < (tonumber(call("GET", guard)) or 0) then
        return false
    end

    -- STRLEN refuses a key of another type, which SET would replace.
    local found = call(value and "STRLEN" or "GET", key)
    call("SET", guard, token, "PX", string.format("%d", GUARD_LIFE_MS))
    if not value then
        return { found or nil }
    end
    call("SET", key, value, "KEEPTTL")
    return true
end))
