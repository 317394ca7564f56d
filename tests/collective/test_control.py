"""The leader's connections, on loopback."""

import asyncio

import pytest

from railguard.collective.backend.control import MAX_GREETING_BYTES, Switchboard
from railguard.collective.core.protocol import Topic

ADDRESSES = ["127.0.0.1", "127.0.0.2"]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def test_what_is_said_on_two_paths_is_heard_once_and_last_words_arrive():
    async def story():
        heard, gone = [], []
        leader = Switchboard(lambda *news: heard.append(news), gone.append)
        secret, ports = leader.listen(ADDRESSES, 3)
        rank = Switchboard(lambda *news: heard.append(news), lambda _: None)
        rank.say(Topic.NEED, "out of date")
        rank.say(Topic.NEED, "stalled")
        leader.say(Topic.POLL, 1)
        for address, port in ports.items():
            rank.dial(address, port, None, secret, 2)
        await until(lambda: len(heard) == 2)
        rank.say(Topic.LEFT, True)
        await rank.close()
        await until(lambda: gone)
        await leader.close()
        return sorted(heard), set(gone)

    heard = [(0, Topic.POLL, 1), (2, Topic.LEFT, True), (2, Topic.NEED, "stalled")]
    assert asyncio.run(story()) == (heard, {2})


@pytest.mark.parametrize("greeting", ["1 wrong 1", "2 {} 1", "1 {} 3", "1 {} x", "\xff"])
def test_a_caller_without_the_right_greeting_is_told_nothing(greeting):
    async def story():
        heard = []
        leader = Switchboard(lambda *news: heard.append(news), heard.append)
        secret, ports = leader.listen(ADDRESSES[:1], 3)
        leader.say(Topic.POLL, 1)
        reader, writer = await asyncio.open_connection(*ports.popitem())
        writer.write(greeting.format(secret).encode().ljust(MAX_GREETING_BYTES))
        reply = await asyncio.wait_for(reader.read(), 20)
        writer.close()
        await leader.close()
        return reply, heard

    assert asyncio.run(story()) == (b"", [])
