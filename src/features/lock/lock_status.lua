-- Describes locks: holders, waiters, permits or false, milliseconds left, and a holder.
local batch = require("batch")
local group = require("group")
local layout = require("lock_layout")

local SHOWN_MAX = 127
local call = group.call

return batch.read(group.each(2, function(_, k)
    local key, ledger = KEYS[k], KEYS[k + 1]
    local now = require("clock").now_ms()
    local waiters = call("ZCOUNT", ledger, layout.PLACES + now + 1, layout.TICKETS - 1)
    local holder = call("GET", key)
    local permits = holder and layout.permits(holder)
    local holders = holder and 1 or 0
    if permits and permits ~= 1 then
        holders = call("ZCOUNT", ledger, now + 1, layout.PLACES - 1)
        holder = call("ZREVRANGEBYSCORE", ledger, layout.PLACES - 1, now + 1, "LIMIT", 0, 1)[1]
    end
    if holders == 0 then
        return { 0, waiters, 0, 0, "" }
    end
    holder = string.match(holder, "^h?tallis:%d+:[^:]+:%d+:(.*)") or holder
    holder = string.sub(holder, 1, SHOWN_MAX)
    return { holders, waiters, permits or false, call("PTTL", key), holder }
end))
