-- Takes from several limiters at once: all are charged, or none. ../joint_wire.c is the other half.
--
-- A group is a run of decisions with the same terms, as lua/limit_decide.lua takes them. Think of a
-- table with a row for each decision and a *column* for each of its limiters. The group declares
-- each column's distinct keys in turn, and no key is in two columns. Its argument has:
--
--   for each column, its terms and the number of its last key;
--   the *counts*, a byte for each key that says how many decisions name it;
--   the rows, which only lua/limit_ration.lua reads.
--
-- Its result is the time, and then a result for each key as for so many plain takes.
local batch_once = require("batch_once")

local quick, try = require("limit_quick"), nil

-- Works out a group's results without writing anything. `values` has what its keys hold, and gets
-- each one's new value or false. A value is whole if the key is given a life, and is otherwise a
-- head (lua/limit_quick.lua). If any key lacks room for its calls, `rooms` says how many fit.
local function plan(group, counts, values, has_schedule, now)
    local LONE_RULE_SIZE = 50
    -- A table that starts as a copy never has to grow.
    local results, lives, last, rooms = { now, unpack(values) }, { unpack(values) }, 0, nil
    for c = 1, #group - 2, 2 do
        local terms, first = group[c], last + 1
        local _, cost, _, _, code, period, limit = struct.unpack("<BdddBdd", terms)
        code, last = #terms == LONE_RULE_SIZE and code, group[c + 1]
        for n = first, last do
            local old, calls = values[n], counts[n]
            local result, new, life =
                quick(old, now, cost * calls, calls > 0 and code, period, limit)
            if not result then
                local amount
                try = try or require("limit_try")(now)
                result, new, life, _, amount = try(terms, old, calls)
                if not result or amount < cost * calls then
                    rooms = rooms or {}
                    rooms[n] = result and amount / cost or -1
                end
                -- A key with no calls is only read. With a schedule any other is stored even if it
                -- is unchanged, to remove any TTL it has.
                new = result and calls > 0 and (new or has_schedule and old) or false
                life = new and life
                result = result
                    or { err = "WRONGTYPE one of the keys holds something other than a limiter" }
            elseif old and not has_schedule then
                life = false
            elseif old and #old > #new then
                new = new .. string.sub(old, #new + 1)
            end
            results[n + 1], values[n], lives[n] = result, new, life
        end
    end
    return results, lives, rooms
end

-- A server that refuses writes, as when it is full, refuses the first, so none is left half done.
local function write(values, lives, before, has_schedule, now)
    local keys, call, store, flush = KEYS, redis.pcall
    for n = 1, #values do
        local value, life = values[n], lives[n]
        if life then
            if not store then
                local open = has_schedule and require("limit_keep") or require("limit_store")
                store, flush = open(now)
            end
            local failure = store(keys[before + n], value, life)
            if failure then
                return failure
            end
        elseif value then
            local size = call("SETRANGE", keys[before + n], "0", value)
            if size ~= #value and type(size) == "table" then
                return { err = size.err .. " (SETRANGE)" }
            end
        end
    end
    return flush and flush()
end

-- Gives the result of a group whose keys come after KEYS[before].
local function decide(group, counts, before, has_schedule, now, is_rationed)
    local values = redis.pcall("MGET", unpack(KEYS, before + 1, before + #counts))
    local failure = values.err and { err = values.err .. " (MGET)" }
        or require("limit_foreign")(values, before)
    if failure then
        return failure
    end
    local results, lives, rooms = plan(group, counts, values, has_schedule, now)
    if rooms and not is_rationed then
        return require("limit_ration")(group, counts, rooms, results)
            or decide(group, counts, before, has_schedule, now, true)
    end
    return write(values, lives, before, has_schedule, now) or results
end

return batch_once(function(arguments, now)
    local has_schedule = arguments[1][1] == false
    local before = has_schedule and 1 or 0
    arguments[1] = has_schedule and arguments[1][3] or arguments[1]
    for i = 1, #arguments do
        local group = arguments[i]
        local counts = { string.byte(group[#group - 1], 1, -1) }
        arguments[i] = decide(group, counts, before, has_schedule, now)
        before = before + #counts
    end
    return arguments
end)
