-- One lock with its joint holders and its queue. `call` runs a command or raises its error.
return function(layout, call)
    local PLACES = layout.PLACES

    -- Bounds of the bands. Commands take text far faster than numbers.
    local HOLDERS_START, HOLDERS_END = "0", "(1e14"
    local PLACES_START, PLACES_END = "1e14", "(2e14"
    local TICKETS_START = "2e14"

    -- No call looks at more waiters than these, however long the queue is.
    local FRONT, PRUNED_MAX = 32, "200"

    local now = require("clock").now_ms()
    local channels = string.match(KEYS[1], "^(.*tallis:lock%-)token:") .. "wake:"
    local ledger = {}
    ledger.__index = ledger

    local function digits(number)
        return string.format("%d", number)
    end

    function ledger:range(from, to, limit, ...)
        return call("ZRANGEBYSCORE", self.ledger, from, to, "LIMIT", "0", limit, ...)
    end

    -- Dead waiters all run out within one lease, so they are dropped together.
    local function prune_waiters(lock)
        local dead = lock:range(PLACES_START, digits(PLACES + now), PRUNED_MAX)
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
        setmetatable(lock, ledger)

        -- Joint holders go with the key. A server that is out of memory lets a script write
        -- anything once it has made a write such as this, which needs none.
        local ended = joint and digits(now) or HOLDERS_END
        lock.changed = call("ZREMRANGEBYSCORE", name, HOLDERS_START, ended) > 0
        lock.holders = joint and call("ZCOUNT", name, HOLDERS_START, HOLDERS_END) or 0
        if joint and lock.holders == 0 then
            lock.value, lock.joint = false, false
        end
        prune_waiters(lock)
        return lock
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
            local added = call("ZADD", self.ledger, digits(now + span), "h" .. owner)
            self.holders = self.holders + added
            self:outlive(span)
            value = layout.joint_value(permits)
            span = self.joint and math.max(span, call("PTTL", self.key)) or span
        end
        call("SET", self.key, value, "PX", digits(span))
        self.value, self.permits, self.joint = value, permits, permits ~= 1
    end

    function ledger:free()
        if self.joint then
            call("ZREMRANGEBYSCORE", self.ledger, HOLDERS_START, HOLDERS_END)
        end
        call("DEL", self.key)
        self.value, self.joint, self.holders = false, false, 0
    end

    function ledger:let_go(owner)
        if self.holders <= 1 then
            return self:free()
        end
        self.holders = self.holders - call("ZREM", self.ledger, "h" .. owner)
        local last = call("ZREVRANGEBYSCORE", self.ledger, HOLDERS_END, HOLDERS_START, "LIMIT", "0",
            "1", "WITHSCORES")
        call("PEXPIREAT", self.key, digits(last[2]))
    end

    -- Keeps the owner's place in the queue for `span`, or gives it one with a new ticket.
    function ledger:queue(owner, span, next_token)
        if call("ZADD", self.ledger, digits(PLACES + now + span), "p" .. owner) == 1 then
            local _, ticket = next_token(0)
            call("ZADD", self.ledger, digits(ticket), owner)
        end
        self:outlive(span)
    end

    function ledger:unqueue(owner)
        call("ZREM", self.ledger, owner, "p" .. owner)
    end

    -- The first waiters, and whether there is nobody behind them.
    function ledger:front()
        local front = self:range(TICKETS_START, "+inf", digits(FRONT))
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

    -- These two give milliseconds from now. The first is for a queue that is not empty.
    function ledger:first_place_end()
        return self:range(PLACES_START, PLACES_END, "1", "WITHSCORES")[2] - PLACES - now
    end

    function ledger:first_lease_end()
        if self.joint then
            return self:range(HOLDERS_START, HOLDERS_END, "1", "WITHSCORES")[2] - now
        end
        local left = call("PTTL", self.key)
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
