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

-- Gives a new token, which is above `floor`. Tokens follow the clock in microseconds, so they rise
-- after the data is lost, and the stored one keeps them rising if the clock does not.
local function next_token(floor)
    if not now_us then
        local time = command("TIME")
        now_us = time[1] * 1000000 + time[2]
        latest = math.max(now_us - 1, tonumber(command("GET", keys[1])) or 0)
    end
    latest = math.max(latest, floor) + 1
    return latest
end

-- A grant is a bare token if the client may hand the next few to its threads. That is safe when the
-- clock will have passed them before any lease can end.
local function grant()
    local token = next_token(0)
    return token - now_us < LEAD_MAX_US and token or { token, 0 }
end

-- A script builds its functions anew at each call, so these are built only when needed.
local function all_rules()
    return require("lock_rules")(next_token, grant)
end

local function any_ledger(count)
    local ledgers = {}
    for i = 1, count do
        ledgers[i] = keys[2 * i + 1]
    end
    return command("EXISTS", unpack(ledgers)) ~= 0
end

return batch.once(function(arguments)
    local apply
    local crowded = any_ledger(#arguments)
    for i = 1, #arguments do
        local argument, key, ledger = arguments[i], keys[2 * i], keys[2 * i + 1]
        local result
        if not crowded or command("EXISTS", ledger) == 0 then
            if type(argument) == "string" then
                result = command("GET", key) == argument and command("DEL", key) == 1
            elseif argument[1] == TAKE then
                local reply = command("SET", key, argument[2], "NX", "PX", argument[3])
                result = reply and (reply.ok and grant() or reply.err:find("OOM ") and reply)
            end
        end
        if not result then
            apply, crowded = apply or all_rules(), true
            result = apply(key, ledger, argument)
        end
        arguments[i] = result
    end
    if latest then
        command("SET", keys[1], string.format("%d", latest), "PX", TOKEN_LIFE_MS)
    end
    return arguments
end)
