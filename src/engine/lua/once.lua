-- Runs a batch whose groups have once keys. engine/once.h says what that asks of a script.
--
-- The calls that run together are stored as one *entry* of a sorted set, whose score is the time in
-- microseconds at which they expire. A hash gives that time for each call's name. An entry is the
-- packed names, fingerprints and results, and has no results if the script broke off.
--
-- The last of ARGV has the packed names and fingerprints. `terms` has how long to keep them, the
-- index in KEYS of the hash, and what once_repeats.lua needs.
local call = require("group").call

local PURGE_SIZE = "3"

local function fail_all(count, raised)
    local results = {}
    for i = 1, count do
        results[i] = type(raised) == "table" and raised or { err = raised }
    end
    return results
end

return function(run, arguments, terms, now_us)
    local calls, times, entries = ARGV[#ARGV], KEYS[terms[2]], KEYS[terms[2] + 1]
    local names, expiry = cmsgpack.unpack(calls), string.format("%d", now_us + terms[1] * 1000)
    local replays

    -- Sets the repeats aside, and notes the names of the rest.
    local function reserve()
        local found, words = call("HMGET", times, unpack(names)), {}
        for i = 1, #names do
            if found[i] then
                replays, arguments, calls =
                    require("once_repeats")(arguments, calls, terms[3], found, entries, now_us)
                names = cmsgpack.unpack(calls)
                break
            end
        end
        for i = 1, #names do
            words[2 * i - 1], words[2 * i] = names[i], expiry
        end
        if #names > 0 then
            call("ZADD", entries, "XX", "0", "") -- only shows that the entry can be stored
            call("HSET", times, unpack(words))
        end
    end

    local function run_and_record()
        local has_run, results = pcall(run, arguments, now_us)
        call("ZADD", entries, expiry, has_run and calls .. cmsgpack.pack(results) or calls)
        if not has_run then
            error(results, 0)
        end
        -- One call shows if all the results are numbers, and so that none is a failure.
        for i = 1, pcall(math.max, unpack(results, 1, #names)) and 0 or #names do
            local result = results[i]
            if not result or type(result) == "table" and (result.err or result[1] == false) then
                call("HDEL", times, names[i])
            end
        end
        return results
    end

    local reserved, refusal = pcall(reserve)
    local results = not reserved and fail_all(#names, refusal) or #names > 0 and run_and_record()

    -- Even a full server allows this, and so gets its room back.
    local now = string.format("%d", now_us)
    local expired = redis.pcall("ZRANGEBYSCORE", entries, "-inf", now, "LIMIT", "0", PURGE_SIZE)
    if #expired > 0 then
        pcall(require("once_purge"), expired, times, entries, now_us)
    end

    local n = 0
    for i = 1, replays and #replays or 0 do
        if not replays[i] then
            n = n + 1
            replays[i] = results[n]
        end
    end
    return replays or results
end
