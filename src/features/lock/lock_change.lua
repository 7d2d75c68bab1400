-- Takes, renews and gives up locks. The first key holds the latest fencing token, and then each
-- group has two: the lock and its ledger. A group's argument is the owner who gives the lock up, or
-- an array that starts with a verb. An exclusive lock that nobody waits for is handled here, and
-- all else by lock_rules.
local batch = require("batch")

local TAKE = 1
local TOKEN_LIFE_MS = "86400000"
local LEAD_MAX_US = 5000
local command, keys = redis.pcall, KEYS
local now_us, latest

-- Makes a token above `floor`, and gives it as a grant and as a number. Tokens follow the clock in
-- microseconds, so they rise after the data is lost, and the stored one keeps them rising if the
-- clock does not. A grant is the bare token if the client may hand the next few to its threads,
-- which is safe if the clock will have passed them before the shortest lease can end.
local function next_token(floor)
    if not now_us then
        local time = command("TIME")
        now_us = time[1] * 1000000 + time[2]
        local digits = string.format("%d", now_us)
        local stored = command("SET", keys[1], digits, "PX", TOKEN_LIFE_MS, "GET")
        latest = math.max(now_us - 1, tonumber(stored) or 0)
    end
    latest = (floor > latest and floor or latest) + 1
    return latest - now_us < LEAD_MAX_US and latest or { latest, 0 }, latest
end

return batch.once(function(arguments)
    local count, apply = #arguments, nil
    local released = count > 1 and require("lock_bulk")(arguments)
    local crowded = not released
    for i = 1, count do
        local argument, key, ledger = arguments[i], keys[2 * i], keys[2 * i + 1]
        local result = released and released[i]
        if not result and (not crowded or command("EXISTS", ledger) == 0) then
            if type(argument) == "string" then
                result = command("GET", key) == argument and command("DEL", key) == 1
            elseif argument[1] == TAKE then
                local reply = command("SET", key, argument[2], "NX", "PX", argument[3])
                result = reply and (reply.ok and next_token(0) or reply.err:find("OOM ") and reply)
            end
        end
        if not result then
            apply, crowded = apply or require("lock_rules")(next_token), true
            result = apply(key, ledger, argument)
        end
        arguments[i] = result
    end
    if latest ~= now_us then
        command("SET", keys[1], string.format("%d", latest), "PX", TOKEN_LIFE_MS)
    end
    return arguments
end)
