-- Gives the span and the marks of each branch of a family. A group is the family's name, and its
-- key is the site's logs.
local batch = require("batch")
local group = require("group")
local ledger = require("visits_ledger")

local function read(family, k)
    local branches = {}
    for i = 1, ledger.count(KEYS[k], family) do
        branches[i] = group.call("HMGET", KEYS[k], ledger.fields(family, i - 1))
    end
    return branches
end

return batch.read(group.each(1, read))
