"""The leader's decisions, with a made-up clock."""

import json
from dataclasses import asdict

from railguard.collective import Rail, State
from railguard.collective.core.leader import Leader
from railguard.collective.core.protocol import GRACE_S, Topic
from railguard.collective.core.view import Card


class Group:
    """One rank on each host, already running."""

    def __init__(self, size=3, **card):
        self.leader = Leader(range(10, 10 + size), timeout_s=100)
        self.ranks = range(size)
        self.now_s = 0.0
        self.common = {"watched": True} | card
        self.said = {}
        for rank in self.ranks:
            self.card(rank)
        self.decide()
        self.ready()

    def tell(self, rank, topic, value):
        self.leader.hear(rank, topic, json.loads(json.dumps(value)))

    def card(self, rank, *states, **fields):
        states = states or ("healthy", "healthy")
        rails = tuple(Rail(f"r{number}", State(each), 100) for number, each in enumerate(states))
        addresses = {rail.name: f"{rail.name}.{rank}" for rail in rails}
        card = Card(f"h{rank}", rails, addresses, **self.common | fields)
        self.tell(rank, Topic.CARD, asdict(card))

    def decide(self, after_s=0.01):
        self.now_s += after_s
        news = dict(self.leader.decide(self.now_s))
        self.said |= news
        return news

    def ready(self, positions=None):
        for rank, position in enumerate(positions or [(0, 0)] * len(self.ranks)):
            fields = {"position": position, "keys": {str(rank): ""}, "received": {}}
            self.tell(rank, Topic.READY, {"epoch": self.epoch, "under_way": True} | fields)
        return self.decide()

    def answer(self, rank, finished, call=None, sending=()):
        fields = {"finished": finished, "call": call, "sending": sending, "connected": True}
        fields["checksum"] = 0
        self.tell(rank, Topic.ANSWER, {"poll": self.said[Topic.POLL]["number"]} | fields)

    @property
    def epoch(self):
        return self.said[Topic.EPOCH]["number"]

    def rails(self, host):
        return list(self.said[Topic.EPOCH]["plan"]["hosts"][host]["weights"])


def test_faults_that_come_together_make_one_epoch_and_other_news_makes_none():
    group = Group()
    group.card(0, "unknown", "suspect")
    assert group.decide() == {}
    group.card(1, "down", "healthy")
    group.card(2, "degraded", "healthy")
    assert "h1/r0 down, h2/r0 degraded" in group.decide()[Topic.EPOCH]["summary"]
    group.card(2, "down", "healthy")
    assert (group.decide(), group.epoch, group.rails(2)) == ({}, 2, ["r1"])


def test_all_resume_where_the_slowest_stopped_and_only_once_all_have_stopped():
    group = Group()
    group.card(1, "down", "healthy")
    group.decide()
    assert group.ready([(8, 0), (7, 500)]) == {}
    go = group.ready([(8, 0), (7, 500), (7, 900)])[Topic.GO]
    assert (go["epoch"], go["position"], sorted(go["keys"])) == (2, (7, 500), ["0", "1", "2"])


def test_one_peers_word_does_not_take_a_rail_but_a_majoritys_does():
    group = Group(4)
    group.card(0, hearsay={"h3/r0": State.DOWN})
    assert group.decide() == {}
    group.card(1, hearsay={"h3/r0": State.DEGRADED})
    group.decide()
    assert group.rails(3) == ["r1"]


def test_peers_cannot_take_the_last_rail_of_a_host_that_speaks_for_itself():
    group = Group()
    group.card(2, "down", "degraded")
    for rank in (0, 1):
        group.card(rank, hearsay={"h2/r0": State.DOWN, "h2/r1": State.DOWN})
    group.decide()
    assert group.rails(2) == ["r1"]


def test_a_host_that_comes_back_from_having_no_rail_gets_new_connections():
    group = Group()
    group.card(1, "down", "down")
    assert group.decide() == {}
    group.card(1)
    assert group.decide()[Topic.EPOCH]["number"] == 2


def test_only_hosts_that_share_no_rail_and_are_not_steered_take_the_management_network():
    for steers in (False, True):
        group = Group(management="m", steers=steers)
        group.card(0, "down", "healthy")
        assert not group.decide()[Topic.EPOCH]["detour"]
        group.card(1, "healthy", "down")
        assert group.decide()[Topic.EPOCH]["detour"] == (not steers)


def test_a_lane_that_breaks_is_built_again_but_not_for_an_old_epoch():
    group = Group()
    group.tell(1, Topic.BROKEN, {"epoch": 1, "reason": "reset"})
    assert group.decide(1)[Topic.EPOCH]["number"] == 2
    group.tell(2, Topic.BROKEN, {"epoch": 1, "reason": "closed by a rank that heard sooner"})
    assert group.decide(1) == {}


def test_a_rank_is_dead_only_if_it_hangs_up_keeps_silent_and_is_needed():
    group = Group()
    group.leader.hung_up(group.now_s, 1)
    assert Topic.POLL in group.decide()
    group.answer(1, 0)
    group.leader.hung_up(group.now_s, 2)
    assert Topic.FAILURE not in group.decide(100 * GRACE_S)
    group.tell(0, Topic.BROKEN, {"epoch": 1, "reason": "closed"})
    assert group.decide() == {Topic.FAILURE: "rank 12 (h2) has died"}


def test_a_rank_that_is_only_slow_is_named_and_never_given_up():
    group = Group()
    group.tell(0, Topic.NEED, "stalled")
    group.decide()
    for _ in range(3):
        group.answer(0, 5, "barrier()")
        group.answer(1, 5)
        assert group.decide(1000)[Topic.POLL]["holdup"] == "there is no answer from rank 12 (h2)"
    for rank, call in enumerate(("barrier()", None, "barrier()")):
        group.answer(rank, 5, call)
    assert group.decide(1)[Topic.POLL]["holdup"] == "rank 11 (h1) did not call it"
    assert Topic.FAILURE not in group.said


def test_a_rank_that_wants_to_leave_learns_who_is_still_behind():
    group = Group()
    group.tell(0, Topic.NEED, "leaving")
    assert "finished" not in group.decide()[Topic.POLL]
    group.answer(0, 9)
    group.answer(1, 8, "barrier()")
    group.answer(2, 9, sending=[0])
    poll = group.decide(0.05)[Topic.POLL]
    assert (poll["finished"], poll["owing"]) == (8, [0])
