-- Decides a batch of calls to limiters. Times are in microseconds. ../check.c is the other half.
--
-- A group's argument is an action, a cost, a number of calls, the time of the take to refund, and
-- the rules; or, if it differs from the one before only in its number of calls, that number. Its
-- result is the time and, for each rule: the room that the first call found, the wait for a call
-- that it refuses, and its *life*, how long it will count anything, before the calls and after.
--
-- A script builds its functions anew at each call, so this file holds only what a take or a peek
-- under one unchanged rule needs.
local TAKE, REFUND = 1, 2
local RECORD_SIZE = 25
local FOREIGN = "WRONGTYPE the key holds something other than a limiter"

local rule_at = require("limit_rule")

-- Gives an error table if it fails. With no `expiry`, the key keeps its own and its size.
local function store(key, old, new, expiry)
    local reply
    if not expiry then
        reply = redis.pcall("SETRANGE", key, "0", new)
    elseif old then
        reply = redis.pcall("SET", key, new, "PXAT", expiry)
    else
        -- MGET does not tell a missing key from one of another type.
        reply = redis.pcall("SET", key, new, "PXAT", expiry, "NX")
    end
    if reply == #new then
        return nil
    elseif not reply then
        return { err = FOREIGN }
    end
    return reply.err and { err = reply.err .. (expiry and " (SET)" or " (SETRANGE)") }
end

return function(arguments)
    local keys, pack, sub, pcall = KEYS, struct.pack, string.sub, pcall
    local time = redis.call("TIME")
    local now = time[1] * 1000000 + time[2]
    local values, written = redis.call("MGET", unpack(keys, 1, #arguments)), {}
    local terms, action, cost, calls, rule, lone, several, latest_life, latest_expiry

    -- How much the group's calls take of so much room.
    local function admit(room)
        if action ~= TAKE or room < cost then
            return 0
        end
        return room < cost * calls and room - room % cost or cost * calls
    end

    for i = 1, #arguments do
        calls = arguments[i]
        if calls ~= 1 and type(calls) == "string" then
            terms = calls
            action, cost, calls = struct.unpack("<Bdd", terms)
            lone = #terms == 2 * RECORD_SIZE and action ~= REFUND
            rule = lone and rule_at(terms, RECORD_SIZE + 1)
        end

        local key = keys[i]
        local old = written[key] or values[i]
        local ok, result, new, life
        if lone and (not old or sub(old, 1, #rule.id) == rule.id) then
            local room, wait, before, write
            ok, new, room, life, before, wait, write = pcall(rule.step, rule, old, now, cost, admit)
            result = ok and pack("<ddddd", now, room, wait, before, life)
            new, life = write and new, write ~= "in place" and life
        else
            several = several or require("limit_several")(rule_at, now, admit)
            ok, result, new, life = pcall(several, terms, old)
        end

        if not ok then
            result = { err = FOREIGN }
        elseif new and action <= REFUND then
            -- A key lasts through the millisecond of its expiry, which must not have come yet.
            if life and life ~= latest_life then
                latest_life = life
                latest_expiry = string.format("%d", (now + (life > 1000 and life or 1000)) / 1000)
            end
            local failure = store(key, old, new, life and latest_expiry)
            if failure then
                result = failure
            else
                written[key] = new
            end
        end
        arguments[i] = result
    end
    return arguments
end
