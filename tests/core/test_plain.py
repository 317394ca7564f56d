"""The core behind a plain switch: loops, tests of its own link, and counting with peers."""

import random
from dataclasses import replace

import pytest

from railguard.agent.core import actions as do
from railguard.agent.core import evidence as seen
from railguard.agent.core.mtu import MISSES, MtuTest
from railguard.agent.core.partner import Partner
from railguard.agent.core.partners import MOST_ASKED
from railguard.bpf.structs import RX, TX
from railguard.bpf.wire import flare, receipts
from railguard.bpf.wire.announcement import Announcement
from railguard.bpf.wire.link import Colours, Watch
from railguard.common.units import MILLISECOND, SECOND
from railguard.common.verdict import State
from support.world import World, notice

PERIOD_NS = 250 * MILLISECOND
NO_COLOURS = Colours(0, 0, 0, ((0,) * 4,) * 2)


def plain(**options):
    world = World(**options)
    for link in world.links:
        link.smart, link.routes = False, True
    world.run(1)
    return world


def address(host):
    return notice(host, 0).addresses[0]


def watch(world, talkers=(), unanswered=0):
    digests = tuple(flare.digest(address(host)) for host in talkers)
    told = Watch(0, False, NO_COLOURS, False, 0, digests, unanswered)
    world.tell(seen.ProbeDue(0, world.links[0].counts(), told))


class Path:
    """A peer at the far end of rail 0, and what the way there and back loses."""

    def __init__(self, world, host, loss=(0, 0), counts=True):
        self.world, self.host, self.loss, self.counts = world, host, loss, counts
        self.rng = random.Random(host)
        self.lost = [0, 0]
        self.ours = [[0] * 4, [0] * 4]
        self.restart()

    def restart(self):
        self.far = Partner(self.world.now_ns, "h0", (0, 1), address(self.host), address(0))
        self.theirs = [[2**32 - 100] * 4, [2**32 - 100] * 4]

    @property
    def near(self):
        found = (each for each in self.world.core.partners.of(0) if each.name == f"h{self.host}")
        return next(found, None)

    def carry(self, packets):
        ends = (self.near, self.ours, self.theirs), (self.far, self.theirs, self.ours)
        for way, (sender, sent, received) in enumerate(ends):
            if sender and sender.colour is not None:
                lost = sum(self.rng.random() < self.loss[way] for _ in range(packets))
                sent[TX][sender.colour] += packets
                received[RX][sender.colour] += packets - lost
                self.lost[way] += lost

    def speak(self):
        rails = tuple(replace(notice(self.host, n), counts_with_peers=self.counts) for n in (0, 1))
        name, world = f"h{self.host}", self.world
        world.tell(seen.AnnouncementArrived(name, Announcement(rails), 4 * SECOND))
        if self.near:
            body = receipts.encode([self.far.on_period(world.now_ns, self.theirs)])
            world.tell(seen.ReceiptsArrived(name, receipts.decode(body)))


def exchange(world, paths, periods, packets=2000):
    for _ in range(periods):
        for path in paths:
            path.speak()
        watch(world, [path.host for path in paths])
        world.run(PERIOD_NS / SECOND)
        counts = tuple((path.near.place, path.ours) for path in paths if path.near)
        for action in world.tell(seen.PartnersCounted(counts)):
            if isinstance(action, do.SendReceipts):
                [receipt] = receipts.decode(receipts.encode(action.receipts))
                path = next(each for each in paths if address(each.host) == receipt.peer)
                path.far.on_receipt(world.now_ns, receipt)
        for path in paths:
            path.carry(packets)


def test_a_gateway_that_routes_loops_back_makes_a_rail_healthy_at_twenty_probes_a_second():
    world = plain()
    rail = world.core.rails[0]
    before = rail.prober.sequence
    world.run(1)
    assert (world.state(), rail.switch, world.links[0].colour) == ("healthy", "plain", None)
    assert rail.prober.sequence - before == 20


def test_a_smart_switch_is_never_taken_for_a_plain_one_however_much_it_loses():
    world = World()
    world.links[0].routes = True
    world.run(0.1)
    world.links[0].loss = [0.8, 0]
    world.run(20)
    assert [each for each in world.log if isinstance(each, do.SetPlain)] == []


def test_a_switch_may_be_replaced_by_one_of_the_other_kind():
    world = plain()
    for smart, kind, port in ((True, "smart", (0, 0)), (False, "plain", None)):
        world.links[0].smart = smart
        world.run(8)
        rail = world.core.rails[0]
        assert (world.state(), rail.switch, rail.port) == ("healthy", kind, port)


def test_a_dead_link_is_left_stays_out_through_a_restart_and_returns_once_tested():
    world = plain()
    world.links[0].loss = [1, 0]
    assert world.run(1, until=lambda: world.state() == "down") < 0.06
    world = World(memory=world.core.memory)
    for link, loss in zip(world.links, ([1, 0], [0, 0]), strict=True):
        link.smart, link.routes, link.loss = False, True, loss
    world.run(10)
    assert world.core.own.in_use == (1,)
    world.links[0].loss = [0, 0]
    assert 2.5 < world.run(10, until=lambda: world.core.own.in_use == (0, 1)) < 3


def test_a_port_from_a_relay_does_not_make_a_silent_gateway_dead():
    world = World()
    world.links[0].smart = False
    world.tell(seen.PortAssigned(0, (1 << 31, 4)))
    world = World(memory=world.core.memory)
    world.links[0].smart = False
    world.run(1)
    assert (world.state(), world.core.rails[0].port) == ("unknown", (1 << 31, 4))


def test_lost_probes_of_the_sentry_start_a_test_which_finds_the_loss():
    world = plain()
    for in_flight in (1, 0, 1, 0):
        watch(world, unanswered=in_flight)
    assert world.core.rails[0].self_test.count == 0
    world.links[0].loss = [0.01, 0]
    for _ in range(2):
        watch(world, unanswered=1)
    assert world.run(2, until=lambda: world.state() == "degraded") < 0.5
    assert world.gist() == ("degraded", "unknown", "loss")


def test_both_ends_learn_the_exact_loss_each_way_also_after_one_restarts():
    world = plain()
    path = Path(world, 1)
    exchange(world, [path], 6)
    path.restart()
    exchange(world, [path], 6)
    assert [flow.lost for flow in path.near.flows] == [0, 0]
    path.loss = 0.01, 0.02
    exchange(world, [path], 6)
    path.loss = 0, 0
    exchange(world, [path], 6)
    assert min(path.lost) > 50
    assert [flow.lost for flow in path.near.flows] == path.lost
    assert [flow.lost for flow in path.far.flows] == path.lost[::-1]


def test_one_clean_peer_clears_our_link():
    world = plain()
    paths = [Path(world, 1, loss=(0.01, 0.01)), Path(world, 2), Path(world, 3, loss=(0.02, 0))]
    exchange(world, paths, 20)
    assert paths[0].near.flows[TX].lost > 100
    assert (world.core.rails[0].self_test.count, world.verdicts()) == (0, [])


def test_loss_with_every_peer_blames_nobody_while_the_link_passes_its_test():
    world = plain()
    exchange(world, [Path(world, host, loss=(0, 0.05)) for host in (1, 2, 3)], 120, packets=200)
    assert (world.core.rails[0].self_test.count, world.verdicts()) == (4, [])


@pytest.mark.parametrize(("loss", "direction"), [((0.01, 0), "tx"), ((0, 0.01), "rx")])
def test_peers_give_the_direction_of_a_loss_that_the_test_confirms(loss, direction):
    world = plain()
    paths = [Path(world, host, loss=loss) for host in (1, 2, 3)]
    exchange(world, paths, 8)
    world.links[0].loss = list(loss)
    exchange(world, paths, 4)
    assert world.verdicts() == [("rail0", "degraded", direction, "loss")]
    assert "with 3 of 3 peers" in world.core.rails[0].health.verdict.evidence[1]


def test_only_a_few_peers_that_count_are_asked_and_one_that_falls_silent_is_dropped():
    world = plain()
    paths = [Path(world, host, counts=host > 3) for host in range(1, 12)]
    exchange(world, paths, 3, packets=1)
    asked = [path.host for path in paths if path.near]
    assert (len(asked), min(asked) > 3) == (MOST_ASKED, True)
    world.run(5)
    assert world.core.partners.by_place == {}


def test_without_marking_no_switch_and_no_peer_is_asked_to_mark():
    smart, other = World(marking=False), plain(marking=False)
    smart.run(1)
    exchange(other, [Path(other, 1)], 3)
    assert (smart.state(), smart.links[0].colour, smart.links[0].switch_colour) == (
        "healthy",
        None,
        None,
    )
    assert other.core.partners.by_place == {}


@pytest.mark.parametrize(("cross_rails", "paths"), [(True, ((1, 0),)), (False, ((1, 1),))])
def test_separate_rails_share_a_lossy_rail_rather_than_cross(cross_rails, paths):
    world = plain(cross_rails=cross_rails)
    world.tell(seen.CarrierChanged(0, True, False))
    rails = notice(1, 0), notice(1, 1, in_use=False, state=State.DEGRADED)
    world.tell(seen.AnnouncementArrived("h1", Announcement(rails), 4 * SECOND))
    assert world.row(1)[2] == paths


def test_only_large_probes_that_keep_vanishing_name_the_mtu():
    test = MtuTest()
    for returned in [(True, False)] * (MISSES - 1) + [(False, False)] * 50 + [(False, True)]:
        test.observe(9000, *returned)
        assert test.finding is None
    for _ in range(MISSES):
        test.observe(9000, True, False)
    assert test.finding.gist == ("degraded", "unknown", "mtu")
    test.observe(9000, True, True)
    assert test.finding is None
