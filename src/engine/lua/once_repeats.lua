-- Takes the repeats out of a batch for once.lua. `found` has the expiry of each name, or false.
--
-- It gives three things. The first has false for each new group, and for each repeat {replayed =
-- the packed result}. That is false if the fingerprints differ, and true if the first call left no
-- result. Then come the arguments of the new groups, whose keys alone are left in KEYS, and their
-- packed names and fingerprints.
local call = require("group").call

local FINGERPRINT_SIZE = 8

local function fingerprint_at(fingerprints, i)
    return string.sub(fingerprints, FINGERPRINT_SIZE * (i - 1) + 1, FINGERPRINT_SIZE * i)
end

-- Gives a repeat's result from `stored`, which has the unpacked entries of its time of expiry.
local function replay(stored, name, fingerprint)
    for _, entry in ipairs(stored) do
        local names, fingerprints, results = unpack(entry)
        for i = 1, results and #names or 0 do
            if names[i] == name then
                local matches = fingerprint_at(fingerprints, i) == fingerprint
                return { replayed = matches and cmsgpack.pack(results[i]) }
            end
        end
    end
    return { replayed = true }
end

local function read_entries(entries, expiry)
    local stored = call("ZRANGEBYSCORE", entries, expiry, expiry)
    for i, entry in ipairs(stored) do
        stored[i] = { cmsgpack.unpack(entry) }
    end
    return stored
end

-- `last_keys` has the index in KEYS of the last key that all groups share, and then of each group's
-- last. A first argument of the form {false, settings, argument} has the whole batch's settings.
local function narrow(arguments, last_keys, chosen)
    local first = arguments[1]
    local has_settings = type(first) == "table" and first[1] == false
    arguments[1] = has_settings and first[3] or first

    local kept, count = {}, struct.unpack("<I4", last_keys)
    for n, i in ipairs(chosen) do
        local before, last = struct.unpack("<I4I4", last_keys, 4 * i - 3)
        kept[n] = arguments[i]
        for k = before + 1, last do
            count = count + 1
            KEYS[count] = KEYS[k] -- luacheck: ignore 122
        end
    end
    if has_settings then
        kept[1] = { false, first[2], kept[1] }
    end
    return kept
end

return function(arguments, calls, last_keys, found, entries, now_us)
    local names, fingerprints = cmsgpack.unpack(calls)
    local replays, by_expiry, chosen, new_names, new_fingerprints = {}, {}, {}, {}, {}
    for i, name in ipairs(names) do
        local expiry, fingerprint = found[i], fingerprint_at(fingerprints, i)
        if expiry and expiry + 0 > now_us then
            by_expiry[expiry] = by_expiry[expiry] or read_entries(entries, expiry)
            replays[i] = replay(by_expiry[expiry], name, fingerprint)
        else
            local n = #chosen + 1
            replays[i], chosen[n], new_names[n], new_fingerprints[n] = false, i, name, fingerprint
        end
    end
    local new_calls = cmsgpack.pack(new_names, table.concat(new_fingerprints))
    return replays, narrow(arguments, last_keys, chosen), new_calls
end
