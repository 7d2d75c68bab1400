-- Decides the commonest takes: those under one window that has room to spare, if they create the
-- key or only add to its count. It gives three things:
--
--   the short form of the result (limit_decide.lua);
--   the value's new *head*, which overwrites the start of the old value and leaves the rest;
--   how long the key must last. A key that exists does so already, and needs no new expiry.
--
-- `value` is the key's value, or false if there is none. `amount` is the cost of all the takes.
--
-- For any other take it gives nothing, and limit_try.lua decides. The codes and the entries are
-- those of limit_sliding.lua (1) and limit_window.lua (2, and 5 for a calendar).
local pack, unpack_from = struct.pack, struct.unpack
local first_head, first_amount, first_code, first_period

return function(value, now, amount, code, period, limit)
    if not value then
        if amount >= limit or code ~= 1 and code ~= 2 then
            return
        elseif amount ~= first_amount or code ~= first_code or period ~= first_period then
            -- A head is costly to make, and most of the keys that a batch creates have the same.
            first_amount, first_code, first_period = amount, code, period
            first_head = code == 2 and pack("<Bddddd", 2, period, now, period, amount, 0)
                or pack("<Bdddddd", 1, period, 1 / now, amount, now, now, amount)
        end
        return period, first_head, code == 2 and period or period + period / 60
    elseif code == 1 and #value >= 49 then
        local its_code, its_period, stamp, used, opened, latest, newest =
            unpack_from("<Bdddddd", value)
        local result = used * (period + 1) + period
        -- The key must be stamped, the newest slot still open, and no older slot due to go.
        if its_code == 1 and its_period == period and stamp == 1 / latest and now >= latest
            and (now - opened) * 60 < period and used + amount < limit and result < 2 ^ 53
            and (#value == 49 or #value >= 65 and unpack_from("<d", value, 50) > now - period)
        then
            return result, pack("<Bdddddd", 1, period, 1 / now, used + amount, opened, now,
                newest + amount), period + period / 60
        end
    elseif (code == 2 or code == 5) and #value == 41 then
        local its_code, its_period, saved, life, used, age = unpack_from("<Bddddd", value)
        local idle = now - saved
        life = life - idle
        -- On a day of 25 hours a calendar's life can exceed its period, which the short form
        -- cannot hold.
        local result = used * (period + 1) + life
        if its_code == code and its_period == period and idle >= 0 and life > 0 and life <= period
            and used + amount < limit and result < 2 ^ 53
        then
            return result, pack("<Bddddd", code, period, now, life, used + amount,
                age + idle), life
        end
    end
end
