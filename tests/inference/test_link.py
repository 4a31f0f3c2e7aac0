"""The link between the server and its relay process."""

import asyncio
import socket
import types
import weakref

import numpy as np
import pytest

from opwire_server._frontend.relay.link import Link

MIB = 1 << 20


def linked(test):
    """Runs `test(sender, far)`. `far` has what the other end has received and allocated."""

    async def run():
        far = types.SimpleNamespace(notes=asyncio.Queue(), memory=[], closed=asyncio.Event())

        def allocate(size):
            far.memory.append(weakref.ref(array := np.zeros(size, np.uint8)))
            return array.data

        def on_note(rpc, note, message):
            far.notes.put_nowait((rpc, note, bytes(message)))

        sender, far.link = Link(None, None, lambda: None), Link(allocate, on_note, far.closed.set)
        for link, end in zip((sender, far.link), socket.socketpair(), strict=True):
            await link.open(end)
        try:
            await asyncio.wait_for(test(sender, far), 60)
        finally:
            sender.close()
            far.link.close()

    asyncio.run(run())


@pytest.mark.parametrize(
    "sizes", [[], [0], [1], [3, 0, 5], [1 << 16], [1 << 16, 1], [MIB], [2, MIB + 1, 0, 2 * MIB, 0]]
)
def test_messages_that_are_sent_at_once_arrive_whole(sizes):
    async def test(sender, far):
        random = np.random.default_rng(0)
        parts = {rpc: [memoryview(random.bytes(size)) for size in sizes] for rpc in (1, 2, 3)}
        await asyncio.gather(*(sender.send_message(rpc, -rpc, parts[rpc]) for rpc in parts))
        arrived = sorted([await far.notes.get() for _ in parts])
        assert arrived == [(rpc, -rpc, b"".join(parts[rpc])) for rpc in parts]

    linked(test)


async def start_large_message(sender, far):
    """Returns the task that sends it, once its first piece is arriving."""
    large = asyncio.create_task(sender.send_message(1, "large", [bytes(16 * MIB)]))
    while not far.memory:
        await asyncio.sleep(0)
    return large


def test_a_note_overtakes_a_large_message():
    async def test(sender, far):
        large = await start_large_message(sender, far)
        await sender.wait_for_room()
        sender.send(2, "small")
        assert [(await far.notes.get())[1] for _ in range(2)] == ["small", "large"]
        await large

    linked(test)


def test_a_message_that_is_cut_off_is_dropped():
    async def test(sender, far):
        large = await start_large_message(sender, far)
        large.cancel()
        await asyncio.wait([large])
        sender.send(2, "next")
        assert await far.notes.get() == (2, "next", b"")
        assert [reference() for reference in far.memory] == [None]

    linked(test)


def test_a_sender_is_not_left_waiting_when_the_other_end_closes(caplog):
    async def test(sender, far):
        large = await start_large_message(sender, far)
        far.link.close()
        await large
        await far.closed.wait()
        assert far.notes.empty()

    linked(test)
    assert not caplog.records
