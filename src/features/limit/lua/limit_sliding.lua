-- The sliding algorithm. Calls within a sixtieth of a period share a *slot*, and all count until a
-- period after the latest of them. So no call is forgotten early, and there are 62 slots at most.
--
-- An entry has the shift of its clock, its count, when its newest slot opened, that slot's time and
-- amount, and then the time and amount of each older slot, oldest first.
local SLOTS, SLOT_SIZE, FIRST_SLOT = 60, 16, 50

local pack, unpack_from = struct.pack, struct.unpack

-- All the slots, as {time, amount, time, amount, ...}.
local function slots_of(meter)
    local slots = { unpack_from("<" .. string.rep("d", #meter.older / 8), meter.older) }
    slots[#slots] = meter.latest
    slots[#slots + 1] = meter.newest
    return slots
end

-- The reverse. A slot that becomes the newest again is closed.
local function set_slots(meter, slots)
    local kept, latest = {}, meter.latest
    meter.used, meter.newest, meter.life = 0, 0, 0
    for i = 1, #slots, 2 do
        if slots[i + 1] > 0 then
            meter.latest, meter.newest = slots[i], slots[i + 1]
            meter.used = meter.used + meter.newest
            meter.life = meter.latest + meter.period - meter.clock
            kept[#kept + 1] = pack("<dd", meter.latest, meter.newest)
        end
    end
    meter.older = table.concat(kept, "", 1, #kept - 1)
    meter.opened = meter.latest == latest and meter.opened or 0
    meter.room = meter.limit - meter.used
end

return {
    load = function(meter, entry, now)
        local shift, used, opened, latest, newest, older = 0, 0, 0, 0, 0, ""
        if entry then
            shift, used, opened, latest, newest = unpack_from("<ddddd", entry, 10)
        end
        -- If the clock has stepped back, no time has passed, and time runs on from here.
        local stale = now + shift < latest
        shift = stale and latest - now or shift
        local horizon = now + shift - meter.period
        if used == 0 or latest <= horizon then
            used, opened, newest = 0, 0, 0
        else
            for at = FIRST_SLOT, #entry, SLOT_SIZE do
                local time, amount = unpack_from("<dd", entry, at)
                if time > horizon then
                    older = string.sub(entry, at)
                    break
                end
                used = used - amount
            end
        end
        meter.shift, meter.clock, meter.stale = shift, now + shift, stale
        meter.opened, meter.latest, meter.newest, meter.older = opened, latest, newest, older
        meter.used, meter.room = used, meter.limit - used
        meter.life = used > 0 and latest - horizon or 0
    end,

    charge = function(meter, amount)
        local clock, newest = meter.clock, meter.newest
        if (clock - meter.opened) * SLOTS >= meter.period or meter.opened == 0 then
            if newest > 0 then
                meter.older = pack("<c0dd", meter.older, meter.latest, newest)
            end
            meter.opened, newest = clock, 0
        end
        meter.latest, meter.newest = clock, newest + amount
        meter.used, meter.life = meter.used + amount, meter.period
    end,

    -- Without an age it starts at the oldest slot, since emptying a newer one than the take's own
    -- would leave another call to be forgotten early.
    refund = function(meter, amount, age)
        if age and age >= meter.period then
            return
        end
        local slots = slots_of(meter)
        for i = 1, #slots, 2 do
            if not age or slots[i] >= meter.clock - age then
                local given = math.min(amount, slots[i + 1])
                slots[i + 1] = slots[i + 1] - given
                amount = age and 0 or amount - given
            end
        end
        set_slots(meter, slots)
    end,

    wait = function(meter, cost)
        local excess, older = meter.used + cost - meter.limit, meter.older
        for at = 1, #older, SLOT_SIZE do
            local time, amount = unpack_from("<dd", older, at)
            excess = excess - amount
            if excess <= 0 then
                return time + meter.period - meter.clock
            end
        end
        return meter.life
    end,

    save = function(meter)
        return pack("<c0dddddc0", meter.id, meter.shift, meter.used, meter.opened, meter.latest,
            meter.newest, meter.older)
    end,

    history = function(meter)
        local slots = slots_of(meter)
        for i = 1, #slots, 2 do
            slots[i] = meter.clock - slots[i]
        end
        return slots
    end,
}
