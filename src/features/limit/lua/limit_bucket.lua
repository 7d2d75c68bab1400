-- The token bucket. `extra` is its size. It lacks `used` tokens less `part` / `period` of one, which
-- is exact at any rate. An entry has the time at which it was saved and, as of then, its life and
-- those two.
local EXACT = 2 ^ 52

-- The quotient and remainder of a * b / c, though the product may be too large for a number.
local function multiply_divide(a, b, c)
    if a * b < EXACT then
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
local function time_for(meter, tokens)
    local time, remainder = multiply_divide(tokens, meter.period, meter.limit)
    return time + math.ceil((remainder - meter.part) / meter.limit)
end

-- Sets the level, which stays between full and empty. `part` may be off by one period.
local function set_level(meter, used, part)
    local carry = math.floor(part / meter.period)
    used, part = used - carry, part - carry * meter.period
    if used <= 0 or used > meter.extra then
        used, part = used > 0 and meter.extra or 0, 0
    end
    meter.used, meter.part, meter.room = used, part, meter.extra - used
end

return {
    load = function(meter, entry, now)
        local saved, life, used, part = now, 0, 0, 0
        if entry then
            saved, life, used, part = struct.unpack("<dddd", entry, 26)
        end
        -- If the clock has stepped back, no time has passed, and time runs on from here.
        local idle = math.min(math.max(now - saved, 0), life)
        local gained, remainder = multiply_divide(idle, meter.limit, meter.period)
        set_level(meter, used - gained, part + remainder)
        meter.stale, meter.life, meter.idle, meter.saved_used = now < saved, life - idle, idle, used
    end,

    charge = function(meter, amount)
        set_level(meter, meter.used + amount, meter.part)
        meter.life = time_for(meter, meter.used)
    end,

    -- What has flowed in since the take may already have made up for it.
    refund = function(meter, amount, age)
        local gained, remainder = multiply_divide(age or 0, meter.limit, meter.period)
        if gained < amount then
            set_level(meter, meter.used - (amount - gained), meter.part - remainder)
            meter.life = time_for(meter, meter.used)
        end
    end,

    wait = function(meter, cost)
        return time_for(meter, meter.used + cost - meter.extra)
    end,

    save = function(meter, now)
        return struct.pack("<c0dddd", meter.id, now, meter.life, meter.used, meter.part)
    end,

    history = function(meter)
        return { meter.idle, meter.saved_used }
    end,
}
