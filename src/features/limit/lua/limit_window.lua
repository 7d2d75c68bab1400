-- The fixed and threshold algorithms. `extra` is the threshold, or 0 for none. An entry has the time
-- at which it was saved and, as of then, its life, its count and the age of its first call.
local pack, unpack_from = struct.pack, struct.unpack

return {
    load = function(meter, entry, now)
        local idle, life, used, age = 0, 0, 0, 0
        if entry then
            idle, life, used, age = unpack_from("<dddd", entry, 10)
            idle = now - idle
        end
        -- If the clock has stepped back, no time has passed, and time runs on from here.
        meter.stale = idle < 0
        if idle >= life then
            life, used, age = 0, 0, 0
        elseif idle > 0 then
            life, age = life - idle, age + idle
        end
        meter.idle, meter.life, meter.used, meter.age = idle, life, used, age
        meter.room = meter.limit - used
    end,

    charge = function(meter, amount)
        local used, threshold = meter.used + amount, meter.extra
        if used == amount or (threshold > 0 and used >= threshold) then
            meter.life = meter.period
        end
        meter.used = used
    end,

    refund = function(meter, amount, age)
        if not age or age <= meter.age then
            meter.used = math.max(meter.used - amount, 0)
            meter.room = meter.limit - meter.used
        end
        if meter.used == 0 then
            meter.life = 0
        end
    end,

    wait = function(meter)
        return meter.life
    end,

    save = function(meter, now)
        return pack("<c0dddd", meter.id, now, meter.life, meter.used, meter.age)
    end,

    history = function(meter)
        return { math.max(meter.idle, 0), meter.used }
    end,
}
