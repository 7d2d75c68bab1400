-- Shares out the room when a group of joint decisions (../limit_together.lua) has too little.
--
-- The rows have a byte for each limiter of each decision: the number of its key in the group.
-- `rooms` has the number of calls that fit, for each key that is short of room, or -1 for one that
-- holds no limiter. The decisions take that room in order, each all or nothing.
--
-- Each key's count then becomes the number of calls that it is to be charged for. A key that has
-- refused a decision gets one more, which it will refuse too, so that any lockout starts. If there
-- is only one decision and it cannot be made, this gives the error from `results` instead.
return function(group, counts, rooms, results)
    local rows, width, charged, refusing = group[#group], #group / 2 - 1, {}, {}
    for at = 1, #rows, width do
        local row, least, tightest = { string.byte(rows, at, at + width - 1) }, 1, nil
        for c = 1, width do
            local room = rooms[row[c]]
            if room and room < least then
                least, tightest = room, row[c]
            end
        end
        if least < 0 and #rows == width then
            return results[tightest + 1]
        end
        for c = 1, least < 0 and 0 or width do
            local n = row[c]
            if least > 0 then
                charged[n], rooms[n] = (charged[n] or 0) + 1, rooms[n] and rooms[n] - 1
            elseif rooms[n] == 0 then
                refusing[n] = 1
            end
        end
    end

    for n = 1, #counts do
        counts[n] = (charged[n] or 0) + (refusing[n] or 0)
    end
end
