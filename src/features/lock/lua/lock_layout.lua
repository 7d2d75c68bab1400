-- How a lock is stored. An owner is "tallis:PERMITS:CLIENT:NUMBER:PID@HOST", where PERMITS is 1 for
-- exclusive and 0 for shared. The key holds its one owner, or "tallis:PERMITS:" while it is held
-- jointly. The ledger is a sorted set with three bands of scores:
--
--   "h" .. owner   0 + the time in ms at which a joint holder's lease ends
--   "p" .. owner   PLACES + the time in ms at which a waiter loses its place
--   owner          from TICKETS up, a token that gives a waiter its turn
local layout = { PLACES = 1e14, TICKETS = 2e14 }

-- Of an owner or a key's value; nil for another program's.
function layout.permits(value)
    return tonumber(string.match(value, "^tallis:(%d+):"))
end

function layout.joint_value(permits)
    return "tallis:" .. permits .. ":"
end

return layout
