-- Decides a batch of calls to limiters. Times are in microseconds.
--
-- A group's argument is an action, a cost, a number of calls, the time of the take to refund, and
-- the rules. Its result is the time and, for each rule: the room that the first call found, the
-- wait for a refused call, and how long the rule will count anything, before the calls and after.
-- src/features/limit/check.c packs the one, and makes each call's decision from the other.
--
-- A *meter* is a rule with its state, which is stored as an *entry* that starts with the meter's id.
-- An algorithm is a table of functions that each take a meter:
--   load(entry, now)     reads an entry, or false for none; sets `room`, `life` and `stale`
--   charge(amount)       counts it, even without room; sets `life`
--   refund(amount, age)  gives it back, if a take of that age still counts; sets `room` and `life`
--   wait(cost)           how long until there is room
--   save(now)            makes an entry
--   history()            what it counts, oldest first, as {age, amount, age, amount, ...}
local TAKE, REFUND = 1, 2
local SLIDING, BUCKET = 1, 3
local HEAD_SIZE, RULE_SIZE, WINDOW_ID_SIZE = 25, 25, 9

local pack, unpack_from, sub, pcall_command = struct.pack, struct.unpack, string.sub, redis.pcall

local algorithms = {}

-- Makes a meter from a rule, or from the id of an entry.
local function meter_at(text, at, is_entry)
    local code, period, limit, extra = unpack_from("<Bddd", text, at)

    -- A script builds its functions anew at each call, so it builds only those that it needs.
    local algorithm = algorithms[code]
        or code == SLIDING and require("limit_sliding")
        or code == BUCKET and require("limit_bucket")
        or require("limit_window")
    algorithms[code] = algorithm

    -- What a window has counted holds under any limit. A bucket's level depends on all of its rule.
    local id = sub(text, at, at + (code == BUCKET and RULE_SIZE or WINDOW_ID_SIZE) - 1)
    if is_entry and code ~= BUCKET then
        limit, extra = 0, 0
    end
    return {
        algorithm = algorithm, id = id, period = period, limit = limit, extra = extra,
        room = 0, life = 0, stale = false, used = 0,
    }
end

local now, stamp
local action, cost, calls, taken_at, meters

local function read_argument(argument)
    action, cost, calls, taken_at = unpack_from("<Bddd", argument)
    meters = {}
    for at = HEAD_SIZE + 1, #argument, RULE_SIZE do
        meters[#meters + 1] = meter_at(argument, at)
    end
end

-- Applies the calls to the loaded meters, and to `others`, which count but have no say. Gives the
-- group's result, and whether anything changed.
local function settle(others)
    local amount = 0
    if action == TAKE then
        amount = cost * calls
        for i = 1, #meters do
            local room = meters[i].room
            if room < amount then
                amount = room > 0 and room - room % cost or 0
            end
        end
    end
    local age = taken_at > 0 and now - taken_at
    local refunds = action == REFUND and not (age and age < 0)

    local result = stamp
    for i = 1, #meters + (others and #others or 0) do
        local meter = meters[i] or others[i - #meters]
        local algorithm = meter.algorithm
        if refunds then
            algorithm.refund(meter, cost, age)
        end
        local room, life = meter.room, meter.life
        if amount > 0 then
            algorithm.charge(meter, amount)
        end
        if meters[i] then
            local refuses = room - amount < cost and amount < cost * calls
            local wait = refuses and algorithm.wait(meter, cost) or 0
            result = pack("<c0dddd", result, room, wait, life, meter.life)
        end
    end
    return result, amount > 0 or refunds
end

local last_life, last_expiry

-- A key lasts through the millisecond of its expiry, which must not have come already.
local function expiry_after(life)
    if life ~= last_life then
        last_life = life
        last_expiry = string.format("%d", (now + (life > 1000 and life or 1000)) / 1000)
    end
    return last_expiry
end

local written = {}

-- `life` is false if the key keeps its expiry and its size, which a cheaper command can use.
local function store(key, old, new, life)
    local reply
    if not life then
        reply = pcall_command("SETRANGE", key, "0", new)
    elseif old then
        reply = pcall_command("SET", key, new, "PXAT", expiry_after(life))
    else
        -- MGET does not tell a missing key from one of another type.
        reply = pcall_command("SET", key, new, "PXAT", expiry_after(life), "NX")
    end
    if not reply then
        error("WRONGTYPE the key holds something other than a limiter", 0)
    elseif type(reply) == "table" and reply.err then
        error(reply.err .. (life and " (SET)" or " (SETRANGE)"), 0)
    end
    written[key] = new
end

local several

local function decide(key, value)
    local meter = meters[1]
    if meters[2] or (value and sub(value, 1, #meter.id) ~= meter.id) then
        several = several or require("limit_several")(meter_at, now)
        local others, stale = several.load(meters, value)
        local result, changed = settle(others)
        if action <= REFUND and (changed or stale) then
            store(key, value, several.save(meters, others))
        end
        return result
    end

    meter.algorithm.load(meter, value, now)
    local life = meter.life
    local result, changed = settle()
    if action <= REFUND and (changed or meter.stale) then
        local entry = meter.algorithm.save(meter, now)
        local in_place = life > 0 and life == meter.life and #entry == #value and not meter.stale
        store(key, value, entry, not in_place and meter.life)
    end
    return result
end

return function(arguments)
    local time = redis.call("TIME")
    now = time[1] * 1000000 + time[2]
    stamp = pack("<d", now)

    local keys, previous = KEYS, nil
    local values = redis.call("MGET", unpack(keys, 1, #arguments))
    for i = 1, #arguments do
        -- Equal strings are one string in Lua, so a run of calls under one policy reads it once.
        if arguments[i] ~= previous then
            previous = arguments[i]
            read_argument(previous)
        end
        local key = keys[i]
        local ok, result = pcall(decide, key, written[key] or values[i])
        arguments[i] = ok and result or { err = result }
    end
    return arguments
end
