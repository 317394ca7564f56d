"""What the core makes of a sentry's word, and of flares."""

from railguard.agent.core import actions as do
from railguard.agent.core import evidence as seen
from railguard.agent.core.engine import Memory
from railguard.bpf.wire import flare
from railguard.bpf.wire.link import Colours, Watch
from support.world import notice, running

NO_COLOURS = Colours(0, 0, 0, ((0,) * 4,) * 2)
SERIAL = 100


def with_sentries(peers=3, **settings):
    world = running(0, memory=Memory(serial=SERIAL), **settings)
    for host in range(1, peers + 1):
        world.hear(host)
    for slot in (0, 1):
        call(world, slot)
    world.run(0.5)
    world.log.clear()
    return world


def call(world, slot=0, detoured=False, detours=0, talkers=()):
    digests = tuple(flare.digest(notice(host, slot).addresses[0]) for host in talkers)
    watch = Watch(0, False, NO_COLOURS, detoured, detours, digests)
    return world.tell(seen.SentryCalled(slot, world.links[slot].counts(), watch))


def logged(world, kind):
    return [each for each in world.log if isinstance(each, kind)]


def test_a_silent_rail_is_detoured_and_flared_before_its_verdict_replaces_both():
    world = with_sentries(peers=300)
    world.links[0].loss = [1, 1]
    call(world, talkers=[299])
    assert world.run(1, until=lambda: logged(world, do.SetDetour)) < 0.0005
    way = 1, notice(299, 1).addresses[0]
    [flares] = logged(world, do.SendFlares)
    assert (flares.rail, flares.serial, flares.destinations[0]) == (0, SERIAL, (*way, "h299"))
    assert (world.verdicts(), world.core.own.in_use) == ([], (0, 1))

    world.run(1, until=lambda: world.state() == "down")
    assert logged(world, do.DetourChanged) == [("rail0", True, False), ("rail0", False, False)]
    first = next(each for each in logged(world, do.Announce) if each.announcement.serial > SERIAL)
    assert (first.destinations[0], first.announcement.rails[0].in_use) == (way, False)


def test_a_lossy_rail_is_flared_as_it_is_left():
    world = with_sentries()
    call(world, talkers=[2])
    world.links[0].rate, world.links[0].loss = 50_000, [0, 0.01]
    world.run(1, until=lambda: world.state() == "degraded")
    flares, news = logged(world, do.SendFlares | do.Announce)[-2:]
    assert (flares.rail, flares.serial, flares.destinations[0][2]) == (0, SERIAL, "h2")
    assert (news.announcement.serial, news.announcement.rails[0].in_use) == (SERIAL + 1, False)
    assert logged(world, do.SetDetour) == []


def test_a_pause_in_the_traffic_starts_no_detour():
    world = with_sentries()
    call(world, talkers=[1])
    world.run(0.1)
    assert logged(world, do.SetDetour | do.SendFlares) == []


def test_needless_detours_earn_no_strike_and_become_slower_and_then_stop():
    world = with_sentries()
    orders = []
    for count in range(1, 5):
        call(world, detoured=True, detours=count, talkers=[1])
        world.run(0.05)
        assert not world.core.detours.rail
        orders.append([each for each in logged(world, do.PostSentry) if each.rail == 0][-1])
    assert [order.retry_ns // 1000 for order in orders] == [200, 400, 800, 1600]
    assert [order.may_detour for order in orders] == [True, True, True, False]
    assert [each.serial for each in logged(world, do.SendFlares)] == [100, 101, 102, 103]
    assert sum(each.needless for each in logged(world, do.DetourChanged)) == 4
    assert (world.verdicts(), world.core.rails[0].health.strikes(world.now_ns)) == ([], 0)

    world.tell(seen.Reset(0))
    assert logged(world, do.PostSentry)[-2:] == [(slot, True, True, 100_000) for slot in (0, 1)]


def test_the_last_rail_and_an_observer_are_never_detoured():
    last, observer = with_sentries(), with_sentries(protect=False)
    last.tell(seen.CarrierChanged(1, True, False))
    last.log.clear()
    for world in (last, observer):
        world.links[0].loss = [1, 1]
        call(world, talkers=[1])
        world.run(0.1)
        assert (world.state(), logged(world, do.SetDetour | do.SendFlares)) == ("down", [])


def test_a_flare_that_no_verdict_follows_lapses():
    world = with_sentries()
    world.tell(seen.FlareArrived(2))
    assert 1 <= world.run(2, until=lambda: logged(world, do.EndPeerDetour)) < 1.5
    assert logged(world, do.EndPeerDetour) == [(2,)]


def test_a_peers_rows_change_before_its_flare_is_dropped():
    world = with_sentries()
    assert do.ExpectFlares(0, "h1", 0, 7, 2) in world.hear(1, serial=7)
    assert world.hear(1, serial=7) == []
    kinds = list(map(type, world.hear(1, left=[0], serial=8)))
    assert kinds.index(do.SetPeerRow) < kinds.index(do.ExpectFlares)
    assert do.ExpectFlares(0, "h1", 0, 0, 0) in world.hear(1, leaving=True)


def test_peers_may_leave_at_any_point_in_a_round_of_announcements():
    world = with_sentries(peers=20)
    call(world, talkers=[20])
    world.tell(seen.CarrierChanged(1, True, False))
    for host in range(20, 1, -1):
        world.hear(host, leaving=True)
        world.run(0.07)
    world.hear(20)
    world.log.clear()
    world.run(1.1)
    told = {address for each in logged(world, do.Announce) for _, address in each.destinations}
    assert told >= {notice(host, 0).addresses[0] for host in (1, 20)}
