-- A site's record of imported logs, which ledger.h explains. In the hash, FAMILY holds the number
-- of branches, FAMILY:N the latest span of branch N, from 0, and FAMILY:N:marks its marks.
local call = require("group").call
local ledger = {}

function ledger.count(key, family)
    return tonumber(call("HGET", key, family) or 0)
end

-- The names of a branch's two fields.
function ledger.fields(family, index)
    local span = family .. ":" .. index
    return span, span .. ":marks"
end

return ledger
