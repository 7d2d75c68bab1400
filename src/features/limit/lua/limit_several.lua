-- Refunds, and keys with several entries, because the policy has several rules or has changed. Such
-- a key holds the MessagePack array {entry, expiry, entry, expiry, ...}.
--
-- A rule that is new to the key starts from what the others have counted. One that a call does not
-- bring is still charged, until the calls that did bring it have expired, so that callers with old
-- and new policies share one quota.
local REFUND, RECORD_SIZE, ALGORITHMS, ENTRIES_MAX = 2, 25, 4, 16

local function nothing()
    return 0
end

local function is_entry(text)
    local code = string.byte(text)
    return code >= 1 and code <= ALGORITHMS
end

local function entries_in(value)
    if not value then
        return {}
    end
    return is_entry(value) and { value, math.huge } or cmsgpack.unpack(value)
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

-- The entry that a rule would have if it had seen the calls of a history.
local function replay(rule, history, now)
    local entry = false
    for i = 1, #history, 2 do
        entry = rule.step(rule, entry, now - history[i], 0, function() return history[i + 1] end)
    end
    return entry
end

-- Gives the first rule that the entry belongs to and that has none yet.
local function owner_of(rules, entry)
    for _, rule in ipairs(rules) do
        if not rule.entry and string.sub(entry, 1, #rule.id) == rule.id then
            return rule
        end
    end
end

-- Makes a function from a group's terms and its key's value to its result and, if the key is to be
-- written, its new value and life. That raises an error if the value is no limiter.
return function(rule_at, now, admit)
    -- Gives each rule its entry, and adds the key's other rules, each with an `expiry`.
    local function attach(rules, value)
        local entries, live = entries_in(value), {}
        for i = 1, #entries, 2 do
            local entry = entries[i]
            assert(is_entry(entry))
            local rule = owner_of(rules, entry)
            if not rule then
                rule = rule_at(entry, 1, true)
                local _, _, life = rule.step(rule, entry, now, 0, nothing)
                rule.expiry = math.min(entries[i + 1], now + life)
                if rule.expiry > now and #rules < ENTRIES_MAX then
                    rules[#rules + 1] = rule
                end
            end
            rule.entry = entry
            live[#live + 1] = (rule.expiry or entries[i + 1]) > now and rule or nil
        end
        return live
    end

    -- Starts the rules that are new to the key, and says whether any began with a count.
    local function inherit(rules, live)
        local histories
        for _, rule in ipairs(rules) do
            if not rule.entry and not histories then
                histories = {}
                for i, source in ipairs(live) do
                    histories[i] = source.history(source.entry, now)
                end
            end
            rule.entry = rule.entry or replay(rule, fullest(histories, rule.period), now)
        end
        return histories and histories[1]
    end

    local function refund(rules, amount, taken_at)
        for _, rule in ipairs(taken_at <= now and rules or {}) do
            local entry = rule.step(rule, rule.entry, now, 0, nothing)
            rule.entry = rule.refund(rule, entry, now, amount, taken_at > 0 and now - taken_at)
        end
    end

    -- Charges every rule what the call's own, the first `own`, all have room for.
    local function settle(rules, own, cost)
        local amount = math.huge
        for i = 1, own do
            local _, room = rules[i].step(rules[i], rules[i].entry, now, 0, nothing)
            amount = math.min(amount, admit(room))
        end
        local function agreed()
            return amount
        end

        local result, entries, last, changed = struct.pack("<d", now), {}, now, false
        for i, rule in ipairs(rules) do
            local entry, room, life, before, wait, write =
                rule.step(rule, rule.entry, now, i <= own and cost or 0, agreed)
            if i <= own then
                result = struct.pack("<c0dddd", result, room, wait, before, life)
            end
            local expiry = math.min(rule.expiry or math.huge, now + life)
            entries[2 * i - 1], entries[2 * i] = entry, expiry
            last, changed = math.max(last, expiry), changed or write
        end
        return result, entries, last - now, changed
    end

    local known_terms, own_rules

    return function(terms, value)
        if terms ~= known_terms then
            known_terms, own_rules = terms, {}
            for at = RECORD_SIZE + 1, #terms, RECORD_SIZE do
                own_rules[#own_rules + 1] = rule_at(terms, at)
            end
        end
        local rules = { unpack(own_rules) }
        for _, rule in ipairs(rules) do
            rule.entry = false
        end

        local action, cost, _, taken_at = struct.unpack("<Bddd", terms)
        local inherited = inherit(rules, attach(rules, value))
        local refunds = action == REFUND and value
        if refunds then
            refund(rules, cost, taken_at)
        end
        local result, entries, life, changed = settle(rules, #own_rules, cost)
        if not (changed or inherited or refunds) then
            return result
        end
        return result, #rules == 1 and entries[1] or cmsgpack.pack(entries), life
    end
end
