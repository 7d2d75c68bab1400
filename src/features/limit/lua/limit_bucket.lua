-- The token bucket. `extra` is its size. It lacks `used` tokens, less `part` / `period` of one,
-- which is exact at any rate. An entry has the time at which it was saved, those two and, unless
-- it ends there, the time at which it was last full.

local STATE_AT, FULL_AT = 26, 50

-- The quotient and remainder of a * b / c, though the product may be too large for a number.
local function multiply_divide(a, b, c)
    if a * b < 2 ^ 52 then
        local remainder = a * b % c
        return (a * b - remainder) / c, remainder
    end
    a, b = math.max(a, b), math.min(a, b)
    local quotient, remainder, whole, rest = 0, 0, (a - a % c) / c, a % c
    while b > 0 do
        if b % 2 == 1 then
            b, quotient, remainder = b - 1, quotient + whole, remainder + rest
            if remainder >= c then
                quotient, remainder = quotient + 1, remainder - c
            end
        end
        b, whole, rest = b / 2, 2 * whole, 2 * rest
        if rest >= c then
            whole, rest = whole + 1, rest - c
        end
    end
    return quotient, remainder
end

-- How long until the bucket has gained so many whole tokens.
local function time_for(rule, tokens, part)
    local time, remainder = multiply_divide(tokens, rule.period, rule.limit)
    return time + math.ceil((remainder - part) / rule.limit)
end

local function step(rule, entry, now, cost, admit)
    local saved, used, part, full = now, 0, 0, now
    if entry then
        entry = #entry < FULL_AT and entry .. struct.pack("<d", 0) or entry
        saved, used, part, full = struct.unpack("<dddd", entry, STATE_AT)
        full = full - (now < saved and saved - now or 0)
    end
    local period, size = rule.period, rule.extra
    local gained, remainder = multiply_divide(now > saved and now - saved or 0, rule.limit, period)
    used, part = used - gained, part + remainder
    if part >= period then
        used, part = used - 1, part - period
    end
    if used <= 0 then
        used, part, full = 0, 0, now
    end

    local room = size - used
    local amount = admit(room)
    if amount > room then
        used, part = size, 0
    else
        used = used + amount
    end
    local wait = used + cost > size and time_for(rule, used + cost - size, part) or 0
    return struct.pack("<c0dddd", rule.id, now, used, part, full), room,
        time_for(rule, used, part), 0, wait, amount > 0 or now < saved
end

-- What has flowed in since the take may already have made up for it.
local function refund(rule, entry, now, amount, age)
    local gained, remainder = multiply_divide(age or 0, rule.limit, rule.period)
    local _, used, part, full = struct.unpack("<dddd", entry, STATE_AT)
    if gained >= amount or now - (age or 0) < full then
        return entry
    end
    used, part = used - (amount - gained), part - remainder
    if part < 0 then
        used, part = used + 1, part + rule.period
    end
    return struct.pack("<c0dddd", rule.id, now, used, part, full)
end

local function history(entry, now)
    local saved, used = struct.unpack("<dd", entry, STATE_AT)
    return { math.max(now - saved, 0), used }
end

return step, refund, history
