"""The plain values that calls take and give. All durations are in seconds."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Literal, NamedTuple, Self


@dataclass(frozen=True, slots=True)
class Stats:
    """A client's totals in this process."""

    operations: int
    batches: int
    retries: int
    reconnects: int


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a `credentials` function gives. The user defaults to the client's own.

    The function is called again after half of `valid_for`, or by default after a minute.
    """

    password: str = field(repr=False)
    user: str | None = None
    valid_for: float | timedelta | str | None = None


@dataclass(slots=True)
class Once:
    """A once key that lasts for `ttl`, or by default 24 hours.

    Each call that is given it sets `replayed` to whether its result is that of an earlier call.
    """

    key: str
    ttl: float | timedelta | str | None = None
    replayed: bool = False


@dataclass(frozen=True, slots=True)
class CounterChange:
    """One add of several, with bounds on its result."""

    name: str
    delta: int
    min: int | None = None
    max: int | None = None


@dataclass(frozen=True, slots=True)
class LockStatus:
    """A lock as it is on the server. `foreign` means that another program's lock has the key.

    `last_run` is when the last `once_per` job that succeeded began, in seconds since 1970.
    """

    holders: int
    waiters: int
    permits: int
    ttl: float
    foreign: bool
    holder: str
    last_run: float | None
    last_runner: str | None


@dataclass(frozen=True, slots=True)
class LockUser:
    """A holder of a lock, or a waiter for it. It is dropped if it is silent for `ttl` seconds."""

    process: str
    waiting: bool
    permits: int
    ttl: float


@dataclass(frozen=True, slots=True)
class LimitUsage:
    """What one rule has counted. A window stores its `limit` only when it is full."""

    algorithm: str
    period: float
    used: int
    limit: int | None
    reset_after: float


@dataclass(frozen=True, slots=True)
class LimitStatus:
    """A limiter as it is on the server. `lockout` is the time that is left of one."""

    blocked: bool
    retry_after: float
    lockout: float
    rules: list[LimitUsage]


@dataclass(frozen=True, slots=True)
class SubscriptionStats:
    """A subscription's totals, and what it has queued now."""

    delivered: int
    dropped: int
    gaps: int
    waiting: int
    waiting_bytes: int


class EventId(NamedTuple):
    """An event's position in its queue. Later events compare greater."""

    time_ms: int
    sequence: int
    position: int


@dataclass(frozen=True, slots=True)
class EventStatus:
    """An event counter's value and queue at one moment."""

    value: int
    backlog: int
    backlog_age: float
    applied: int
    rejected: int


@dataclass(frozen=True, slots=True)
class EventRecord:
    """An event that was applied, and the counter's value just after it."""

    id: EventId
    delta: int
    reset: bool
    value: int


@dataclass(frozen=True, slots=True)
class EventRejection:
    """An event that was set aside, with the start of what was sent."""

    id: EventId
    reason: Literal["overflow", "invalid"]
    text: bytes


@dataclass(frozen=True, slots=True)
class EventTotals:
    """What a set of workers did."""

    applied: int
    rejected: int


@dataclass(frozen=True, slots=True)
class VisitsRow:
    """The views and unique visitors of one hour, day or month."""

    period: str
    views: int
    visitors: int


@dataclass(frozen=True, slots=True)
class VisitsReport:
    """The periods that have views, and totals in which each visitor counts once."""

    rows: list[VisitsRow]
    views: int
    visitors: int
    zone: str | None
    retention: float | None
    exclude: list[str]


@dataclass(frozen=True, slots=True)
class ImportTotals:
    """What an import read. `counted` leaves out the lines that an earlier import had counted."""

    lines: int
    counted: int
    expired: int
    unreadable: int
    first_unreadable: int
    other_hosts: int
    assets: int
    bots: int
    errors: int
    unchecked: int
    doubtful: int
    forwarded_unused: bool


@dataclass(frozen=True, slots=True)
class TtlChange:
    """One change in a list. Make it with store(), set() or clear(), which are as on a Ttl."""

    action: Literal["set", "store", "clear"]
    key: str | bytes
    value: str | bytes | None = None
    ttl: float | timedelta | str | datetime | None = None
    jitter: float | timedelta | str | None = None
    only_if: Literal["none", "longer", "shorter"] | None = None

    @classmethod
    def store(
        cls,
        key: str | bytes,
        value: str | bytes,
        ttl: float | timedelta | str | datetime,
        *,
        jitter: float | timedelta | str | None = None,
    ) -> Self:
        """Stores a string with its expiry."""
        return cls("store", key, value, ttl, jitter)

    @classmethod
    def set(
        cls,
        key: str | bytes,
        ttl: float | timedelta | str | datetime,
        *,
        jitter: float | timedelta | str | None = None,
        only_if: Literal["none", "longer", "shorter"] | None = None,
    ) -> Self:
        """Gives a key an expiry."""
        return cls("set", key, None, ttl, jitter, only_if)

    @classmethod
    def clear(cls, key: str | bytes) -> Self:
        """Takes a key's expiry away."""
        return cls("clear", key)


@dataclass(frozen=True, slots=True)
class AuditRow:
    """The keys under one prefix. `time_left` maps each bucket's upper limit to its keys."""

    prefix: str
    keys: int
    bytes: int
    keys_without_ttl: int
    bytes_without_ttl: int
    time_left: dict[float, int]
    is_pattern: bool


@dataclass(frozen=True, slots=True)
class AuditKey:
    """One of the largest keys. `truncated` means that its whole name is longer."""

    name: str
    truncated: bool
    bytes: int
    ttl: float


@dataclass(frozen=True, slots=True)
class Audit:
    """The keys by prefix, with the row that takes the most memory first."""

    rows: list[AuditRow]
    total: AuditRow
    top_keys: list[AuditKey]
    moving_slots: int
    lacks_sizes: bool


@dataclass(frozen=True, slots=True)
class SweepProgress:
    """A sweep's totals. The fields from `complete` on describe its current or latest pass."""

    state: Literal["starting", "standing_by", "scanning", "resting", "ended"]
    passes: int
    total_freed: int
    total_changed: int
    complete: bool
    done: float
    scanned: int
    freed: int
    selected: int
    changed: int
    doubtful: int
    unconfirmed: int
    moving_slots: int
    own: int
    too_large: int
    samples: list[str]
    undo_file: str | None


@dataclass(frozen=True, slots=True)
class UndoTotals:
    """What undoing a sweep did. It skips the keys that have changed since."""

    restored: int
    skipped: int
    cut_short: bool


@dataclass(frozen=True, slots=True)
class Finding:
    """One result of the doctor. `server` is None for the deployment as a whole."""

    verdict: Literal["ok", "unknown", "warning", "problem"]
    check: str
    server: str | None
    observed: str
    danger: str | None
    fix: str | None


@dataclass(frozen=True, slots=True)
class GroupStatus:
    """What one of a topic's groups has left. `consumers` counts those that hold messages."""

    name: str
    waiting: int
    leased: int
    retrying: int
    dead: int
    consumers: int


@dataclass(frozen=True, slots=True)
class TopicStatus:
    """A topic at one moment. `scheduled` counts its delayed messages, or a map's entries."""

    is_map: bool
    backlog: int
    scheduled: int
    groups: list[GroupStatus]


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that used up its tries. `key` is that of an entry that expired, or None."""

    id: str
    payload: bytes
    key: str | None
    tries: int


@dataclass(frozen=True, slots=True)
class Entry:
    """An entry of a map, with the time that it had left."""

    key: str
    value: bytes
    ttl: float
