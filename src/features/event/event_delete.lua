-- Removes event counters. A key that holds something other than a counter is left alone.
local batch = require("batch")
local group = require("group")
local store = require("event_store")

return batch.once(group.each(5, function(_, k)
    store.value(KEYS[k])
    return group.call("UNLINK", unpack(KEYS, k, k + 4))
end))
