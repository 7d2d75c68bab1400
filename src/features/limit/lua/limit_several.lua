-- Whatever is not a plain take under one rule: refunds, lockouts, reservations, and keys with
-- several entries, because the policy has several rules or has changed.
--
-- A rule that is new to the key starts from what the others have counted. One that a call does not
-- bring is still charged, until the calls that did bring it have expired, so that callers with old
-- and new policies share one quota.
local stored = require("limit_value")

local TAKE, REFUND, RECORD_SIZE, ENTRIES_MAX = 1, 2, 25, 16

-- How long a reservation lasts unless its wait renews it, and the least that others are told to
-- wait while it holds them up.
local RESERVATION_LIFE, LEAST_WAIT = 3000000, 20000

local function nothing()
    return 0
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
local function rule_of(rules, entry)
    for _, rule in ipairs(rules) do
        if not rule.entry and string.sub(entry, 1, #rule.id) == rule.id then
            return rule
        end
    end
end

-- Makes a function from a group's terms and its key's value to its result, its new value or false
-- if that is not to be written, its life, and how much was admitted. That raises an error if the
-- value is no limiter.
return function(rule_at, now, admit)
    -- Gives each rule its entry, and adds the key's other rules, each with an `expiry`.
    local function attach(rules, entries)
        local live = {}
        for i = 1, #entries, 2 do
            local entry = entries[i]
            local rule = rule_of(rules, entry)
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

    -- Waits may begin together. Only the first of a client's queue reserves, so that one owns it.
    local function owns(call, reservation)
        return call.reserves and reservation and reservation.since == call.since
    end

    -- The room that is kept for another wait, unless this call has waited longer.
    local function kept_from(call, reservation)
        if not reservation or owns(call, reservation) then
            return 0
        end
        return call.since > 0 and call.since < reservation.since and 0 or reservation.amount
    end

    -- How much the calls take: what all of their own rules, which come first, have room for.
    local function allowance(call, rules, extras)
        local amount = extras.locked_until and 0 or math.huge
        local kept = kept_from(call, extras.reservation)
        for i = 1, #call.rules do
            local _, room = rules[i].step(rules[i], rules[i].entry, now, 0, nothing)
            amount = math.min(amount, admit(room - kept))
        end
        return amount, kept
    end

    -- Starts a lockout, or makes or ends a reservation. Says whether anything changed.
    local function update(call, extras, amount, kept)
        if call.action ~= TAKE or extras.locked_until then
            return false
        end
        local is_refused, reservation = amount < call.cost * call.calls, extras.reservation
        if is_refused and call.lockout > 0 and kept == 0 then
            extras.locked_until = now + call.lockout
        elseif is_refused and call.reserves and kept == 0 then
            extras.reservation =
                { amount = call.cost, since = call.since, expiry = now + RESERVATION_LIFE }
        elseif not is_refused and owns(call, reservation) then
            extras.reservation = nil
        else
            return false
        end
        return true
    end

    -- Charges every rule, and gives the result for the call's own.
    local function settle(call, rules, extras)
        local was_locked = extras.locked_until
        local amount, kept = allowance(call, rules, extras)
        local changed = update(call, extras, amount, kept)
        local locked_for = (extras.locked_until or now) - now
        local least_wait = math.max(locked_for, kept > 0 and LEAST_WAIT or 0)
        local function agreed()
            return amount
        end

        -- The wait that the room is kept for may be gone, and its reservation then lapses. But a
        -- peek that names that wait comes from behind it in its queue, so it is still there.
        local may_lapse = kept > 0
            and (call.action == TAKE or call.since ~= extras.reservation.since)

        local result, entries = struct.pack("<d", now), {}
        for i, rule in ipairs(rules) do
            local is_own = i <= #call.rules
            local entry, room, life, before, wait, write =
                rule.step(rule, rule.entry, now, is_own and call.cost + kept or 0, agreed)
            if is_own and may_lapse then
                local alone = select(5, rule.step(rule, rule.entry, now, call.cost, agreed))
                wait = math.max(alone, math.min(wait, extras.reservation.expiry - now))
            end
            if is_own then
                result = struct.pack("<c0dddd", result, was_locked and 0 or room - kept,
                    math.max(wait, least_wait), before, life)
            end
            local expiry = math.min(rule.expiry or math.huge, now + life)
            entries[2 * i - 1], entries[2 * i] = entry, expiry
            changed = changed or write
        end
        return result, entries, changed, amount
    end

    -- After the head may come options: a 0, the lockout, when the caller began to wait, and 1 if
    -- it asks for room to be kept.
    local function parse(terms)
        local call, at = { rules = {}, lockout = 0, since = 0 }, RECORD_SIZE + 1
        call.action, call.cost, call.calls, call.taken_at = struct.unpack("<Bddd", terms)
        if string.byte(terms, at) == 0 then
            local reserves
            call.lockout, call.since, reserves = struct.unpack("<ddd", terms, at + 1)
            call.reserves = reserves == 1
            at = at + RECORD_SIZE
        end
        for rule_start = at, #terms, RECORD_SIZE do
            call.rules[#call.rules + 1] = rule_at(terms, rule_start)
        end
        return call
    end

    local parsed = {}

    return function(terms, value, calls)
        local call = parsed[terms] or parse(terms)
        parsed[terms], call.calls = call, calls
        local rules = { unpack(call.rules) }
        for _, rule in ipairs(rules) do
            rule.entry = false
        end

        local entries, extras = stored.read(value, now)
        local inherited = inherit(rules, attach(rules, entries))
        local refunds = call.action == REFUND and value
        if refunds then
            refund(rules, call.cost, call.taken_at)
        end
        local result, updated, changed, amount = settle(call, rules, extras)
        local new, life = stored.write(updated, extras, now)
        return result, (changed or inherited or refunds) and new, life, amount
    end
end
