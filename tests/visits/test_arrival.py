"""Each line counts once, however its log arrives."""

import base64
import json
import pathlib
import random
import time

import pytest

from support import wait_until
from visits.logs import DAY, HOUR, MAY_17, Line, Site, assert_exact, make, stored, text, views


@pytest.fixture
def site(server, tallis):
    return Site(tallis)


def rotated(count, size):
    """Daily logs that end in the middle of an hour."""
    lines = make(count * size, start=MAY_17 + 6 * HOUR + 1500, span=count * DAY)
    return [lines[at : at + size] for at in range(0, len(lines), size)]


def refusal(site, lines):
    before = site.total()
    message = site.load(lines, status=2)["error"]["message"]
    assert site.total() == before
    return message


@pytest.mark.parametrize("order", [1, -1])
def test_rotated_logs_joined_daily(server, site, order):
    logs = rotated(13, 200)
    counted = [site.load(sum(logs[day : day + 7][::order], []))["counted"] for day in range(7)]
    assert counted == [1400] + [200] * 6
    assert site.load(logs[3])["counted"] == 0
    assert_exact(site, server, sum(logs, []), "hour")


def test_tails_and_then_the_whole_log(server, site):
    lines = make(1300)
    parts = [(0, 400), (390, 520), (700, 900), (899, 901), (1000, 1001), (450, 453), (0, 1300)]
    counted = [site.load(lines[start:end])["counted"] for start, end in parts]
    assert counted == [400, 120, 200, 1, 1, 0, 578]
    assert_exact(site, server, lines, "hour")


def test_a_tail_that_runs_on_across_rotations_beside_a_cron_import(server, site, tallis):
    logs = rotated(3, 180)
    tail = tallis.start("visits", "import", "site", "-")
    for day, lines in enumerate(logs):
        tail.write(text(lines[:70]))
        wait_until(lambda day=day: site.total() == 180 * day + 70, "the tail's lines")
        assert site.load(lines[:120])["counted"] == 50
        tail.write(text(lines[70:]))
    tail.finish()
    assert [site.load(lines)["counted"] for lines in logs] == [0, 0, 0]
    assert_exact(site, server, sum(logs, []), "hour")


@pytest.mark.parametrize("span", [60, DAY])
def test_a_log_that_one_input_repeats(server, site, span):
    one, other, third = (make(300, seed, span=span) for seed in (1, 2, 3))
    assert site.load(one[:200] + other + one + other[50:90] + other)["counted"] == 600
    assert site.load(one + one + third + third)["counted"] == 300
    assert [site.load(lines)["counted"] for lines in (one, other, third)] == [0, 0, 0]
    assert_exact(site, server, one + other + third, "hour")


def test_a_restarted_tail_whose_first_line_has_the_latest_time(site):
    lines = [line._replace(at=MAY_17 + at % 50) for at, line in enumerate(make(60))]
    lines[50] = lines[50]._replace(at=MAY_17 + 59)
    assert site.load(lines + lines[50:])["counted"] == 60


def test_a_log_that_a_pipe_repeats_later(server, site, tallis):
    lines, more = make(300), make(5, seed=2, start=MAY_17 + 3 * DAY)
    pipe = tallis.start("visits", "import", "site", "-")
    pipe.write(text(lines + lines[:3]))
    wait_until(lambda: site.total() >= 300, "the first copy")
    pipe.write(text(lines[3:] + more + lines[:298]))
    wait_until(lambda: site.total() >= 305, "the lines after the second copy")
    pipe.write(text(lines[298:]))
    pipe.finish()
    assert_exact(site, server, lines + more, "hour")


@pytest.mark.builds("release")
@pytest.mark.parametrize("span", [4 * HOUR, 40 * DAY])
def test_a_repeated_log_longer_than_the_window(site, tallis, tmp_path, span):
    path = tmp_path / "twice.log"
    path.write_text(2 * text(make(196609, span=span, clients=5000)))
    assert tallis("visits", "import", site.name, path, "--json").json["counted"] == 196609


@pytest.mark.builds("release")
@pytest.mark.parametrize("span", [4 * HOUR, 40 * DAY])
def test_a_repeated_log_longer_than_the_window_from_a_pipe(site, span):
    """A pipe's lines are written as they come, so where each write ends depends on timing."""
    log = text(make(196609, span=span, clients=5000))
    assert site.load(log + log)["counted"] == 196609


@pytest.mark.builds("release")
@pytest.mark.parametrize(
    "kind, lines, requests, seeds",
    [
        ("parts", 15000, 0, 100),
        ("twice", 140000, 0, 5),
        ("twice", 140000, 1, 4),
        ("filtered", 900, 0, 20),
        ("once", 15000, 1, 20),
        ("once", 15000, 3, 20),
    ],
)
def test_flushes_do_not_change_what_an_import_counts(
    server, build, size, kind, lines, requests, seeds
):
    """The long log is repeated from so far back that only the site's samples can place it."""
    seeds = size(seeds, 5 * seeds)
    driver = build.driver(
        "import_flushes", server, kind=kind, lines=lines, requests=requests, seeds=seeds
    )
    trials = [driver.read_json() for _ in range(seeds)]
    assert [trial for trial in trials if trial["flushed"] != trial["whole"]] == []
    assert [trial for trial in trials if trial["whole"] not in (trial["new"], -1)] == []
    assert sum(trial["whole"] == -1 for trial in trials) <= seeds // 50


@pytest.mark.builds("release")
def test_joined_parts_with_few_requests_never_count_twice_unmentioned(server, build, size):
    seeds = size(20, 100)
    driver = build.driver("import_flushes", server, requests=3, seeds=seeds)
    for trial in (driver.read_json() for _ in range(seeds)):
        assert trial["whole"] == -1 or 0 <= trial["whole"] - trial["new"] <= trial["doubtful"]


def test_parts_that_are_joined_in_a_counted_busy_hour(site):
    lines, other = make(40000, span=HOUR, clients=500), make(20, seed=2, span=HOUR)
    site.load(lines[:39000])
    assert site.load(other + lines[1003:9001] + lines[20005:21003])["counted"] == 20
    assert site.load(lines[:1003] + lines[983:39100])["counted"] == 100
    assert "too few" in refusal(site, lines[:1601] + lines[1581:1611])


@pytest.mark.parametrize("between", [[], [0], [2]])
def test_a_page_that_is_loaded_twice_in_a_second_counts_twice(site, between):
    page = [Line("10.0.0.1", MAY_17 + 1, f"/{i}.png") for i in range(20)]
    others = [Line("10.0.0.2", MAY_17 + second) for second in between]
    lines = make(1) + page + others + page + make(9, start=MAY_17 + 2)
    assert site.load(lines)["counted"] == len(lines)


def monotonous(count, per_second, requests=1, late_share=0, late_s=0, seed=1):
    """A log with few different requests, some of which are written late."""
    chance = random.Random(seed)
    return [
        Line(
            f"10.9.9.{chance.randrange(requests)}",
            MAY_17 + i // per_second - (chance.random() < late_share) * chance.randint(0, late_s),
        )
        for i in range(count)
    ]


def test_late_lines_that_look_like_a_repeat_count_and_are_mentioned(site, tallis):
    log = text(Line("10.9.9.9", MAY_17 + second) for second in [*range(12), 10, 11, 12, 13])
    done = tallis("visits", "import", site.name, "-", "--json", input=log)
    assert (done.json["counted"], done.json["doubtful"]) == (16, 2)
    assert "2 lines equal earlier ones" in done.stderr
    assert site.load(log)["counted"] == 0


@pytest.mark.parametrize(
    "per_second, requests, late_share, late_s",
    [(2, 1, 0.05, 3), (50, 1, 1, 1), (300, 8, 0.5, 1), (200, 1, 0.05, 200), (9, 1, 1, 600)],
)
def test_an_ordinary_log_with_few_requests_counts_in_full(
    site, per_second, requests, late_share, late_s
):
    log = text(monotonous(20000, per_second, requests, late_share, late_s))
    assert [site.load(log)["counted"] for _ in range(2)] == [20000, 0]


@pytest.mark.builds("release")
@pytest.mark.parametrize("per_second, late_share, late_s", [(3000, 0.02, 300), (10, 1, 50000)])
def test_a_long_and_untidy_log_with_few_requests_counts_in_full(
    site, per_second, late_share, late_s
):
    log = text(monotonous(400000, per_second, 1, late_share, late_s))
    assert [site.load(log)["counted"] for _ in range(2)] == [400000, 0]


def test_a_load_test_beside_slow_requests_counts_in_full(site):
    lines = []
    for second in range(MAY_17, MAY_17 + 20):
        page = [Line("10.0.0.1", second, f"/{i}.png") for i in range(20)]
        lines += 3 * (page + [Line("10.0.0.2", second - 1, "/slow")])
    assert site.load(lines)["counted"] == len(lines)


@pytest.mark.parametrize("per_second, requests", [(3, 1), (3, 3), (100, 8)])
def test_hosts_with_the_same_few_requests_both_count_them(site, per_second, requests):
    hosts = [monotonous(6000, per_second, requests, 0.1, 2, seed) for seed in (1, 2)]
    assert [site.load(lines)["counted"] for lines in hosts + hosts] == [6000, 6000, 0, 0]


def test_hosts_with_many_of_the_same_requests_must_be_told_apart(site):
    one, other = (monotonous(6000, 100, 20, seed=seed) for seed in (1, 2))
    site.load(one)
    assert "two hosts have the same requests" in refusal(site, other)
    assert site.load(text(other).replace("\n", " web2\n"))["counted"] == 6000


def test_a_quiet_host_that_shares_a_monitor_with_a_busy_one(site):
    checks = [Line("10.9.9.9", MAY_17 + i * 300, "/health") for i in range(12)]
    pages = [Line("10.8.0.1", x.at + 20, f"/{x.at}/{i}") for x in checks for i in range(3)]
    busy, quiet = (
        sorted(own + checks, key=lambda x: x.at) for own in (make(20000, span=HOUR), pages)
    )
    assert [site.load(lines)["counted"] for lines in (busy, quiet)] == [20012, 48]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("per_second, requests", [(4, 1), (4, 3), (100, 1), (200, 20)])
def test_a_log_with_few_requests_that_is_rotated_in_mid_second(site, per_second, requests, order):
    """The first rotation comes in the first second of an hour."""
    lines = [x._replace(at=x.at - 10) for x in monotonous(5500, per_second, requests)]
    cuts = [0, *range(per_second * 21 // 2, 5000, 1002), 5500]
    logs = [lines[start:end] for start, end in zip(cuts, cuts[1:])][::order]
    assert [site.load(log)["counted"] for log in logs] == list(map(len, logs))
    assert sum(site.load(log)["counted"] for log in logs) == 0


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("count, per_second, requests", [(4000, 30, 1), (8000, 100, 3)])
def test_part_of_a_log_with_few_requests(site, count, per_second, requests, order):
    lines = monotonous(count, per_second, requests)
    assert sum(site.load(part)["counted"] for part in [lines[1025:3000], lines][::order]) == count


def test_counted_lines_that_may_be_another_hosts_are_mentioned(site):
    checks = monotonous(300, 1)
    site.load(checks)
    other = make(1000, start=MAY_17 + 200, span=HOUR)
    totals = site.load(checks[:200] + other)
    assert (totals["counted"], totals["doubtful"]) == (1200, 200)


@pytest.mark.parametrize(
    "per_second, requests, late_share, repeated",
    [(1, 1, 0, 10), (4, 1, 0, 10), (100, 3, 0, 10), (4, 3, 0.1, 40), (200, 1, 0, 950)],
)
def test_a_repeat_in_a_log_with_few_requests(site, per_second, requests, late_share, repeated):
    lines = monotonous(2000, per_second, requests, late_share, 2)
    assert site.load(lines[:1101] + lines[1101 - repeated :])["counted"] == 2000


def test_a_busy_log_of_one_request_twice(site):
    lines = monotonous(20000, 150, 1, 0.05, 2)
    assert site.load(lines + lines)["counted"] == 20000


@pytest.mark.parametrize(
    "form", ["1431857103.{:03}", "1431857103{:03}", "2015-05-17T10:05:03.{:03}Z"]
)
def test_a_repeat_within_a_second_shows_where_times_have_fractions(site, form):
    lines = [f'1.2.3.4 - - [{form.format(i)}] "GET /{i}" 200 5\n' for i in range(90)]
    assert site.load("".join(lines[:50] + lines[40:]))["counted"] == 90


def test_a_repeat_of_part_of_an_earlier_second(site):
    lines = [Line("10.0.0.1", MAY_17 + i // 20, f"/{i}") for i in range(100)]
    assert site.load(lines + lines[45:55])["counted"] == 100


def test_a_pause_just_after_a_log_has_run_into_lines_that_came_before_it(site, tallis):
    lines = [Line("10.0.0.1", MAY_17 + i // 20, f"/{i}") for i in range(200)]
    pipe = tallis.start("visits", "import", "site", "-")
    pipe.write(text(lines[110:] + lines[:113]))
    wait_until(lambda: site.total() >= 200, "the new lines")
    pipe.write(text(lines[113:]))
    assert pipe.finish().stdout == "200\n"


@pytest.mark.parametrize("size", [2, 3, 5])
def test_a_few_lines_that_one_input_repeats(server, tallis, size):
    lines = make(300, clients=3)
    rare = [line._replace(path=f"/{line.at}") for line in lines]
    busy = [Line("10.0.0.1", MAY_17 + i // 10 * 60, f"/{i}") for i in range(300)]
    inputs = [
        lines + lines[-size:],
        lines + lines[50 : 50 + size],
        lines[:100] + lines[100 - size :],
        lines[:size] + lines,
        rare[:200] + rare[50 : 50 + size] + rare[200:],
        busy + busy[52 : 52 + size],
    ]
    for number, joined in enumerate(inputs):
        site = Site(tallis, f"site{number}")
        assert [site.load(joined)["counted"] for _ in range(2)] == [300, 0], number


def test_a_few_counted_lines_between_new_logs(site):
    lines, one, other = (make(300, seed, clients=2) for seed in (1, 2, 3))
    site.load(lines)
    assert site.load(one + lines[50:55] + other)["counted"] == 600


def test_a_few_lines_that_a_pipe_repeats_later(site, tallis):
    lines = make(300, clients=3)
    pipe = tallis.start("visits", "import", "site", "-")
    pipe.write(text(lines[:200]))
    wait_until(lambda: site.total() == 200, "the first lines")
    pipe.write(text(lines[197:]))
    pipe.finish()
    assert site.total() == 300


def test_two_growing_logs_joined(server, site):
    one, other = make(600, span=HOUR), make(600, seed=2, span=HOUR)
    for size in (100, 101, 350, 600):
        site.load(one[:size] + other[:size])
    assert_exact(site, server, one + other)


def test_hosts_that_share_a_monitors_requests_both_count_them(server, site):
    checks = [Line(f"10.9.9.{i % 2}", MAY_17 + i * 15, "/health") for i in range(1000)]
    hosts = [
        sorted(checks + make(20, seed, start=MAY_17 + 2 * HOUR, span=HOUR), key=lambda x: x.at)
        for seed in (1, 2)
    ]
    assert [site.load(lines)["counted"] for lines in hosts + hosts] == [1020, 1020, 0, 0]
    assert_exact(site, server, sum(hosts, []), "hour")
    assert Site(site.tallis, "joined").load(sum(hosts, []))["counted"] == 2040


@pytest.mark.builds("release")
def test_long_joined_logs_that_start_with_the_same_monitors_requests_count_in_full(site):
    checks = monotonous(HOUR, 1)
    hosts = [checks + make(140000, seed, start=MAY_17 + HOUR, span=9 * HOUR) for seed in (1, 2)]
    assert site.load(sum(hosts, []))["counted"] == 2 * len(hosts[0])


@pytest.mark.builds("release")
@pytest.mark.parametrize("between", [1000, 140000])
def test_joined_logs_that_have_only_the_same_monitors_requests_count_in_full(site, between):
    checks = monotonous(HOUR, 1)
    lines = checks + make(between, start=MAY_17 - 10 * HOUR, span=9 * HOUR) + checks
    totals = site.load(lines)
    assert (totals["counted"], totals.get("doubtful")) == (len(lines), len(checks))


def test_a_filtered_or_reordered_copy_is_never_counted_again(site):
    lines = make(900)
    site.load(lines[:600])
    assert site.load(lines[:600:3])["counted"] == 0
    assert site.load(sorted(lines[:600]))["counted"] == 0
    assert "filtered or reordered" in refusal(site, lines[:700:2])
    other = make(600, seed=2, start=MAY_17 + 9 * DAY)
    site.load(other[::4])
    assert "filtered or reordered" in refusal(site, other)


def test_one_different_line_is_seen_far_into_a_log(site):
    lines = make(5000)
    site.load(lines)
    assert site.load(lines[:4002] + [lines[4002]._replace(path="/other")])["counted"] == 1


def test_a_busy_hour_keeps_samples_and_still_places_parts(server, site):
    lines = make(40000, span=HOUR, clients=5000)
    parts = [(0, 20003), (19993, 25001), (7, 12345), (30001, 30011), (0, 40000), (39990, 40000)]
    counted = [site.load(lines[start:end])["counted"] for start, end in parts]
    assert counted == [20003, 4998, 0, 10, 14989, 0]
    [name] = server.names("tallis:visits:fingerprints:*")
    assert server.call("HSTRLEN", name, "00:00+00:00") < 17000
    assert "so busy an hour" in refusal(site, lines[:1003] + lines[1500:])
    assert "overlaps" in refusal(site, lines[::3])
    assert site.load(make(3, seed=2, span=HOUR))["counted"] == 3


def test_a_slice_that_falls_between_a_busy_hours_samples(site, tallis):
    lines = make(40000, span=HOUR, clients=500)
    site.load(lines[:39000])
    assert "too few" in refusal(site, lines[1601:1611])
    assert site.load(lines[1601:1621])["counted"] == 0
    other_host = [line._replace(path="/other") for line in lines[::1000]]
    assert site.load(other_host)["counted"] == 40

    tail = tallis.start("visits", "import", "site", "-")
    tail.write(text(lines[38001:38011]))
    assert site.load(lines[:39500])["counted"] == 500
    tail.write(text(lines[38011:]))
    tail.finish()
    assert site.total() == 40040


@pytest.mark.builds("release")
def test_parts_of_a_log_longer_than_the_window(site):
    lines = [str(line) for line in make(400000, span=40 * HOUR, clients=5000)]
    parts = [(131000, 131073), (262100, 300000), (0, 400000), (5, 399990)]
    counted = [site.load("".join(lines[start:end]))["counted"] for start, end in parts]
    assert counted == [73, 37900, 362027, 0]


@pytest.mark.builds("release")
def test_a_long_log_in_no_order_keeps_a_bounded_record(server, site):
    made = make(400000, span=20 * HOUR, clients=5000, shuffled=True)
    lines = [str(line) for line in made]
    counted = [site.load("".join(lines[:end]))["counted"] for end in (250001, 400000, 400000)]
    assert counted == [250001, 149999, 0]
    [name] = server.names("tallis:visits:fingerprints:*")
    assert server.call("HSTRLEN", name, "00:00+00:00") < 160000

    other = make(3000, seed=2, span=20 * HOUR)
    for part in (lines[100001:], lines[::3], lines[100001:100003]):
        assert "overlaps" in refusal(site, "".join(part))
    assert site.load(other)["counted"] == 3000
    assert site.views("hour") == views(made + other, "hour")


def test_stored_fingerprints_do_not_change(server, site):
    """A later release has to compute the same ones. They follow a version and a random id."""
    site.load([Line("10.0.0.1", MAY_17), Line("2001:db8::1", MAY_17 + 1, "/" + "x" * 150)])
    [name] = server.names("tallis:visits:fingerprints:*")
    record = server.primary("site").raw.hget(server.key(name), "00:00+00:00")
    assert record[12:].hex() == "02" + "00" * 19 + "c5e948c7205bddf8"


def old_logs():
    """What stored_by_0.2.0.json has counted: all of the first three, the last of which ended in the
    middle of a line, and some of the fourth, whose import failed."""
    return [
        make(1500, span=3 * HOUR),
        make(40, seed=2, span=HOUR),
        make(30, seed=3, span=HOUR),
        make(600, seed=4, start=MAY_17 + DAY, span=12 * DAY, shuffled=True),
    ]


def restore(server, site, file, lines):
    """Makes the site what release 0.2.0 stored of these lines, in their first three hours."""
    site.tallis("visits", "add", "site", "ada")
    [settings] = server.names("tallis:visits:{*")
    server.call("DEL", *stored(server))
    dump = json.loads(pathlib.Path(__file__).with_name(file).read_text())
    for role, fields in dump.items():
        name = settings.replace("tallis:visits:", f"tallis:{role}:")
        for field, value in fields.items():
            if role == "visits:days":
                server.call("ZADD", name, value, field)
            else:
                server.call(
                    "HSET", name, field, base64.b64decode(value) if "marks" in field else value
                )
    for hour in range(3):
        role = f"tallis:visits:visitors:2015-05-17T0{hour}:00+00:00:"
        clients = {x.client for x in lines if (x.at - MAY_17) // HOUR == hour}
        server.call("PFADD", settings.replace("tallis:visits:", role), *clients)
    return site


@pytest.fixture
def old_site(server, site):
    return restore(server, site, "stored_by_0.2.0.json", sum(old_logs(), []))


def test_a_log_that_release_0_2_0_got_from_restarts_of_tail(server, site):
    """It counted lines 0 to 100, 90 to 200 and 195 to 250, and so 15 of them twice."""
    lines = make(300, span=3 * HOUR)
    restore(server, site, "tails_stored_by_0.2.0.json", lines[:250])
    assert [site.load(lines)["counted"] for _ in range(2)] == [50, 0]


def test_a_pause_after_a_line_with_which_a_log_of_release_0_2_0_starts(old_site, tallis):
    _, short, _, _ = old_logs()
    pipe = tallis.start("visits", "import", "site", "-")
    before = old_site.total()
    pipe.write(text(make(20, seed=7, start=MAY_17 - DAY, span=HOUR) + short[:1]))
    wait_until(lambda: old_site.total() >= before + 20, "the lines before it")
    pipe.write(text(make(50, seed=6, span=HOUR)))
    assert pipe.finish().stdout == "71\n"


def test_a_pause_does_not_change_what_release_0_2_0_is_taken_to_have(old_site, tallis):
    long, _, _, _ = old_logs()
    other = make(90, seed=6, span=3 * HOUR)
    pipe = tallis.start("visits", "import", "site", "-")
    before = old_site.total()
    pipe.write(text(other[:40] + [long[660]._replace(path="/new")]))
    wait_until(lambda: old_site.total() >= before + 40, "the lines before a regular's")
    pipe.write(text(other[40:60]))
    wait_until(lambda: old_site.total() == before + 61, "the lines after it")
    pipe.write(text(long[990:]))
    assert "0.2.0" in pipe.finish(2).stderr
    assert old_site.total() == before + 61


def test_logs_that_release_0_2_0_counted_are_not_counted_again(old_site):
    long, short, cut, failed = old_logs()
    assert 1570 < old_site.total() < 2170
    more = make(50, seed=5, start=MAY_17 + 3 * HOUR, span=HOUR)
    assert old_site.load(long[:1201])["counted"] == 0
    assert old_site.load(short + cut + long + more)["counted"] == 50
    assert old_site.load(long[-10:] + more)["counted"] == 0
    old_site.load(failed)
    assert old_site.views("hour") == views(long + short + cut + failed + more, "hour")


def test_a_log_of_release_0_2_0_after_its_own_start(old_site):
    long, short, _, _ = old_logs()
    assert old_site.load(long[:50] + long + short[:1] + short)["counted"] == 1


@pytest.mark.builds("tsan")
def test_a_log_of_release_0_2_0_far_into_a_long_file(old_site, tallis, tmp_path):
    long, _, _, _ = old_logs()
    later = make(30000, seed=5, start=int(time.time()) + 2 * DAY)
    (tmp_path / "log").write_text(text(later[:20000] + long + later[20000:]))
    assert tallis("visits", "import", "site", tmp_path / "log").stdout == "30000\n"


def test_a_log_that_parts_from_one_of_release_0_2_0(old_site):
    long, short, _, _ = old_logs()
    other = make(50, seed=6, span=HOUR)
    assert "0.2.0" in refusal(old_site, long[:1201] + other)
    assert old_site.load(short[:1] + other)["counted"] == 51
    assert old_site.load(long[:500] + make(50, seed=7, span=HOUR))["counted"] == 50


def test_the_tail_of_a_log_of_release_0_2_0(old_site):
    long, short, _, _ = old_logs()
    more = make(50, seed=5, start=MAY_17 + 3 * HOUR - 5, span=HOUR)
    for tail in (long[-10:], long[-100:] + more, long[700:] + more, long[-1:] + more):
        assert "0.2.0" in refusal(old_site, tail)
    for earlier in (more, short, make(9, seed=6, span=HOUR)):
        for tail in (long[-1:], long[-2:] + more, long[700:]):
            assert "0.2.0" in refusal(old_site, earlier + tail)
    assert "0.2.0" in refusal(old_site, more[5:20] + long[-1:] + more[20:])
    assert old_site.load(long)["counted"] == 0
    assert old_site.load(long[-100:] + more)["counted"] == 50


def test_new_logs_in_an_hour_that_release_0_2_0_counted(old_site):
    long, _, _, _ = old_logs()
    regulars = [line._replace(at=line.at + 7, path="/new") for line in long[-4:-1]]
    next_log = regulars + make(50, seed=5, start=MAY_17 + 3 * HOUR - 5, span=HOUR)
    assert "0.2.0" in refusal(old_site, next_log)
    assert old_site.load(make(90, seed=6, span=3 * HOUR))["counted"] == 90

    same_visitors = [line._replace(path="/other-host") for line in long[500:]]
    assert "0.2.0" in refusal(old_site, same_visitors)
    old_site.load(long)
    assert old_site.load(same_visitors)["counted"] == 1000
    assert old_site.load(next_log)["counted"] == 53


def test_two_hosts_logs_that_grew_since_release_0_2_0(old_site):
    long, short, cut, _ = old_logs()

    def grown(log, pause):
        return log + [line._replace(at=log[-1].at + pause, path="/new") for line in log[:3]]

    assert old_site.load(grown(short, 1))["counted"] == 3
    assert "0.2.0" in refusal(old_site, grown(cut, -200))
    assert old_site.load(long)["counted"] == 0
    assert old_site.load(grown(cut, -200))["counted"] == 3
