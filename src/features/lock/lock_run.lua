-- Reads, stores or forgets the last run of a job that is to succeed once in each period.
--
-- A group's keys are a table of records. Its argument is {the lock's key}, or to store a run {the
-- lock's key, when the run began, how long to keep the record, PID@HOST}. A beginning of -1
-- removes the record. Its result is {the time now, when the last run began or 0}. A record is
-- "BEGAN PID@HOST".
local batch_once = require("batch_once")
local group = require("group")
local records = require("records")

return batch_once(group.each(2, function(argument, k)
    local name, began, life, process = argument[1], argument[2], argument[3], argument[4]
    local now = require("clock").now_ms()
    local runs = records.open(k, now)
    local last = tonumber(string.match(runs:get(name) or "0", "^%d+"))
    if began == -1 then
        runs:remove(name)
    elseif began and began > last then
        runs:put(name, string.format("%d ", began) .. process, now + life)
    end
    return { now, last }
end))
