"""Sending our flares, and telling the data path which of the peers' to expect."""

from dataclasses import dataclass

from railguard.agent.core.actions import ExpectFlares, SendFlares
from railguard.agent.messenger import Messenger
from railguard.bpf.sentries import Sentries
from railguard.bpf.wire import flare
from railguard.common import sockets


@dataclass(frozen=True)
class Flares:
    name: str
    messenger: Messenger
    sentries: Sentries

    def send(self, action: SendFlares) -> None:
        channel = self.messenger.channel
        for slot, address, peer in action.destinations:
            label = flare.label(self.name, peer, action.serial, action.rail)
            if token := channel.derive(channel.signing_key_id, label):
                sock = self.messenger.sockets[slot, address.version]
                sockets.send(sock, flare.MAGIC + token, str(address))

    def expect(self, action: ExpectFlares) -> None:
        rails = range(action.rails)
        labels = (flare.label(action.name, self.name, action.serial, rail) for rail in rails)
        tokens = (self.messenger.channel.derive(action.key_id, label) for label in labels)
        self.sentries.expect_flares(action.peer, [token for token in tokens if token])
