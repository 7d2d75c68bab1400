-- One lock with its joint holders and its queue. `call` runs a command or raises its error.
return function(layout, call)
    local PLACES, TICKETS = layout.PLACES, layout.TICKETS

    -- No call looks at more waiters than these, however long the queue is.
    local FRONT, PRUNED_MAX = 32, 200

    local now = layout.now_ms()
    local channels = string.match(KEYS[1], "^(.*tallis:lock%-)token:") .. "wake:"
    local ledger = {}
    ledger.__index = ledger

    local function digits(number)
        return string.format("%d", number)
    end

    -- Dead waiters all run out within one lease, so they are dropped together.
    local function prune_waiters(lock)
        local dead = call("ZRANGEBYSCORE", lock.ledger, PLACES, PLACES + now, "LIMIT", 0, PRUNED_MAX)
        local count = #dead
        for i = 1, count do
            dead[count + i] = string.sub(dead[i], 2)
        end
        if count > 0 then
            call("ZREM", lock.ledger, unpack(dead))
            lock.changed = true
        end
    end

    -- Reads a lock and drops what has run out. `value` is false if nobody holds it.
    function ledger.open(key, name)
        local value = call("GET", key)
        local permits = value and layout.permits(value)
        local joint = permits and permits ~= 1
        local lock = { key = key, ledger = name, value = value, permits = permits, joint = joint }

        -- Joint holders go with the key. A server that is out of memory lets a script write
        -- anything once it has made a write such as this, which needs none.
        lock.changed = call("ZREMRANGEBYSCORE", name, 0, joint and now or PLACES - 1) > 0
        lock.holders = joint and call("ZCOUNT", name, 0, PLACES - 1) or 0
        if joint and lock.holders == 0 then
            lock.value, lock.joint = false, false
        end
        prune_waiters(lock)
        return setmetatable(lock, ledger)
    end

    function ledger:is_foreign()
        return self.value and not self.permits
    end

    -- The milliseconds left of the owner's lease, or false if it does not hold the lock.
    function ledger:lease_of(owner)
        if self.joint then
            local ends = call("ZSCORE", self.ledger, "h" .. owner)
            return ends and ends - now
        end
        return self.value == owner and call("PTTL", self.key)
    end

    function ledger:outlive(span)
        if call("PTTL", self.ledger) < span then
            call("PEXPIRE", self.ledger, digits(span))
        end
    end

    -- Starts or replaces the owner's lease. The key of a joint lock lasts as long as the longest.
    function ledger:hold(owner, span)
        local permits = layout.permits(owner)
        local value = owner
        if permits ~= 1 then
            self.holders = self.holders + call("ZADD", self.ledger, now + span, "h" .. owner)
            self:outlive(span)
            value = layout.joint_value(permits)
            span = self.joint and math.max(span, call("PTTL", self.key)) or span
        end
        call("SET", self.key, value, "PX", digits(span))
        self.value, self.permits, self.joint = value, permits, permits ~= 1
    end

    function ledger:free()
        call("ZREMRANGEBYSCORE", self.ledger, 0, PLACES - 1)
        call("DEL", self.key)
        self.value, self.joint, self.holders = false, false, 0
    end

    function ledger:let_go(owner)
        if self.holders <= 1 then
            return self:free()
        end
        self.holders = self.holders - call("ZREM", self.ledger, "h" .. owner)
        local last = call("ZREVRANGEBYSCORE", self.ledger, PLACES - 1, 0, "WITHSCORES", "LIMIT", 0, 1)
        call("PEXPIREAT", self.key, digits(last[2]))
    end

    -- Keeps the owner's place in the queue for `span`, or gives it one with a new ticket.
    function ledger:queue(owner, span, next_ticket)
        if call("ZADD", self.ledger, PLACES + now + span, "p" .. owner) == 1 then
            call("ZADD", self.ledger, next_ticket(0), owner)
        end
        self:outlive(span)
    end

    function ledger:unqueue(owner)
        call("ZREM", self.ledger, owner, "p" .. owner)
    end

    -- The first waiters, and whether there is nobody behind them.
    function ledger:front()
        local front = call("ZRANGEBYSCORE", self.ledger, TICKETS, "+inf", "LIMIT", 0, FRONT)
        return front, #front < FRONT
    end

    -- How many from the start of `front` may have the lock now. Nobody passes a waiter of another
    -- form, so readers cannot starve a writer.
    function ledger:admitted(front)
        local permits = front[1] and layout.permits(front[1])
        if not permits or (self.value and not (self.joint and self.permits == permits)) then
            return 0
        end
        local room = math.min(#front, permits == 0 and FRONT or permits - self.holders)
        local count = 0
        while count < room and layout.permits(front[count + 1]) == permits do
            count = count + 1
        end
        return count
    end

    -- Milliseconds until the first score in a band is reached.
    local function first_end(lock, band)
        local first =
            call("ZRANGEBYSCORE", lock.ledger, band, band + PLACES - 1, "WITHSCORES", "LIMIT", 0, 1)
        return first[2] and first[2] - band - now or math.huge
    end

    function ledger:first_place_end()
        return first_end(self, PLACES)
    end

    function ledger:first_lease_end()
        local left = self.joint and first_end(self, 0) or call("PTTL", self.key)
        return left >= 0 and left or math.huge
    end

    -- A waiter that is not woken asks again by itself, so a denied PUBLISH is no error.
    function ledger:wake(owner)
        local client, number = string.match(owner, "^tallis:%d+:([^:]+):(%d+)")
        if client then
            redis.pcall("PUBLISH", channels .. client, number .. " " .. self.key)
        end
    end

    return ledger
end
