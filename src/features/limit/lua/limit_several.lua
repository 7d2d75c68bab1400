-- A key with several entries, because its policy has several rules or has changed. Its value is the
-- MessagePack array {entry, expiry, entry, expiry, ...}.
--
-- A rule that is new to the key starts from what the others have counted. One that a call does not
-- bring is still charged, until the calls that did bring it have expired, so that callers with old
-- and new policies share one quota.
local ENTRIES_MAX, ALGORITHMS, ENTRY_SIZE_MIN = 16, 4, 41

local function entries_in(value)
    if not value or (string.byte(value) or 0) <= ALGORITHMS then
        return { value or nil, value and math.huge or nil }
    end
    local ok, entries = pcall(cmsgpack.unpack, value)
    return ok and type(entries) == "table" and entries or { "" }
end

local function is_entry(entry)
    return type(entry) == "string"
        and #entry >= ENTRY_SIZE_MIN
        and string.byte(entry) >= 1
        and string.byte(entry) <= ALGORITHMS
end

-- The history with the most in the latest period.
local function fullest(histories, period)
    local best, most = {}, -1
    for _, history in ipairs(histories) do
        local sum = 0
        for i = 1, #history, 2 do
            sum = sum + (history[i] < period and history[i + 1] or 0)
        end
        if sum > most then
            best, most = history, sum
        end
    end
    return best
end

return function(meter_at, now)
    local several = {}

    -- Starts each new meter as if it had seen the calls that the loaded ones remember.
    local function inherit(new, loaded)
        local histories = {}
        for _, meter in ipairs(loaded) do
            histories[#histories + 1] = meter.life > 0 and meter.algorithm.history(meter) or nil
        end
        for _, meter in ipairs(new) do
            local algorithm, entry = meter.algorithm, false
            local history = fullest(histories, meter.period)
            for i = 1, #history, 2 do
                algorithm.load(meter, entry, now - history[i])
                algorithm.charge(meter, history[i + 1])
                entry = algorithm.save(meter, now - history[i])
            end
            algorithm.load(meter, entry, now)
        end
    end

    -- Takes out of `unclaimed` the first meter that the entry belongs to, if there is one.
    local function claim(unclaimed, entry)
        for i, meter in ipairs(unclaimed) do
            if string.sub(entry, 1, #meter.id) == meter.id then
                return table.remove(unclaimed, i)
            end
        end
    end

    -- Loads the meters. Gives those of the other live entries, and whether to save in any case.
    function several.load(meters, value)
        local entries, unclaimed = entries_in(value), { unpack(meters) }
        local loaded, others, stale = {}, {}, false
        for i = 1, #entries, 2 do
            local entry = entries[i]
            if not is_entry(entry) then
                error("WRONGTYPE the key holds something other than a limiter", 0)
            end
            local own = claim(unclaimed, entry)
            local meter = own or meter_at(entry, 1, true)
            meter.algorithm.load(meter, entry, now)
            loaded[#loaded + 1], stale = meter, stale or meter.stale
            meter.expiry = math.min(entries[i + 1], now + meter.life)
            if not own and meter.expiry > now and #meters + #others < ENTRIES_MAX then
                others[#others + 1] = meter
            end
        end
        if unclaimed[1] then
            inherit(unclaimed, loaded)
        end
        return others, stale or (value and unclaimed[1] ~= nil)
    end

    -- Gives the key's new value and its life.
    function several.save(meters, others)
        local entries, expiry = {}, now
        for i = 1, #meters + #others do
            local meter = meters[i] or others[i - #meters]
            entries[2 * i - 1] = meter.algorithm.save(meter, now)
            entries[2 * i] = math.min(meters[i] and math.huge or meter.expiry, now + meter.life)
            expiry = math.max(expiry, entries[2 * i])
        end
        return #entries == 2 and entries[1] or cmsgpack.pack(entries), expiry - now
    end

    return several
end
