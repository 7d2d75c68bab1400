-- Adds the views and the fingerprints of some hours, if those are still as the import read them.
--
-- A group is {created_us, number of keys, entries, offset}. An entry gives its next fingerprints as
-- their index in ARGV, less the offset. The group's keys are those of entries.site(), a scratch key
-- and the entries'. It gives "gone" if the site has been deleted, "overtaken" if another import has
-- written to one of the hours, or {views counted, views expired}.
local batch_once = require("batch_once")
local entries = require("visits_entries")
local group = require("group")

local function write(argument, k)
    local site = entries.site(k, argument[1])
    if not site then
        return "gone"
    end
    site.scratch = KEYS[k + 3]
    for _, entry in ipairs(argument[3]) do
        entry[7] = entry[7] and ARGV[argument[4] + entry[7]]
    end
    if not entries.are_current(argument[3], k + 4) then
        return "overtaken"
    end

    -- This changes nothing. It shows that fingerprints may be written before any view is.
    group.call("HSET", KEYS[k], "created_us", argument[1])
    return { entries.apply(site, argument[3], k + 4) }
end

local function width(argument)
    return argument[2]
end

return batch_once(group.each(width, write))
