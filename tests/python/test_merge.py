"""Receiving from several consumers at once."""

import asyncio
import threading

import pytest
from support import INTERRUPTED, PATIENCE, eventually, interrupt

import sennet


def sources(counts, queue=False):
    producers = {name: sennet.Producer(name, 4, queue=queue) for name in counts}
    consumers = {name: sennet.Consumer(name, worker=queue) for name in counts}
    for name, count in counts.items():
        for _ in range(count):
            producers[name].send(b"1234")
    return producers, consumers


def blocking(merged, visit):
    for source, frame in merged:
        visit((source, frame.sequence))


def under_asyncio(merged, visit):
    async def loop():
        async for source, frame in merged:
            visit((source, frame.sequence))

    asyncio.run(loop())


in_both_loops = pytest.mark.parametrize("run", [blocking, under_asyncio])


@in_both_loops
def test_sources_take_turns_until_all_have_ended(run):
    (producers, consumers), seen = sources({"a": 4, "b": 2}), []
    for producer in producers.values():
        producer.close()
    run(merged := sennet.merge(consumers), seen.append)
    assert seen == [("a", 1), ("b", 1), ("a", 2), ("b", 2), ("a", 3), ("a", 4)]
    assert merged.ended == {"a": None, "b": None}


@in_both_loops
def test_failure_is_warned_of_at_once_and_raised_at_the_end(run):
    (producers, consumers), seen = sources({"a": 0, "b": 0}), []
    producers["a"].fail("unplugged")
    threading.Timer(0.2, lambda: (producers["b"].send(b"1234"), producers["b"].close())).start()
    with pytest.warns(RuntimeWarning, match="unplugged"), pytest.raises(sennet.PeerGone, match="1 of them.*unplugged"):
        run(sennet.merge(consumers.values()), seen.append)
    assert seen == [(consumers["b"], 1)]


@in_both_loops
@pytest.mark.filterwarnings("error")
def test_callback_hears_of_each_end(run):
    (producers, consumers), ends = sources({"failed": 1, "ended": 1, "left": 0}), {}
    producers["failed"].fail("unplugged")
    producers["ended"].close()
    threading.Timer(0.2, consumers["left"].close).start()
    run(sennet.merge(consumers, on_end=ends.__setitem__), id)
    assert isinstance(ends.pop("failed"), sennet.PeerGone) and ends == {"ended": None, "left": None}


@in_both_loops
@pytest.mark.parametrize(
    "kind", [sennet.Closed, sennet.Interrupted, sennet.BadHandle, sennet.Timeout, StopIteration, StopAsyncIteration]
)
def test_error_in_on_end_is_not_taken_for_the_merges_own(run, kind):
    def on_end(source, error):
        raise kind("of another channel")

    producers, consumers = sources({"a": 0})
    producers["a"].close()
    with pytest.raises(RuntimeError, match="on_end raised") as raised:
        run(sennet.merge(consumers, on_end=on_end), id)
    assert type(raised.value.__cause__) is kind


@pytest.mark.parametrize("on_end", [asyncio.sleep, "ignore"])
def test_on_end_that_would_never_run_is_refused(on_end):
    with pytest.raises(TypeError, match="plain function"):
        sennet.merge([], on_end=on_end)


@in_both_loops
def test_workers_are_merged_until_the_timeout(run):
    producers, workers = sources({"a": 3, "b": 2}, queue=True)
    with pytest.raises(sennet.Timeout, match="0.3 s"):
        run(sennet.merge(workers, timeout=0.3), id)
    eventually(lambda: [producer.stats().finished for producer in producers.values()] == [3, 2])


@in_both_loops
def test_later_merge_knows_of_an_end_that_an_earlier_one_met(run):
    (producers, consumers), ends = sources({"a": 0, "b": 1}), {}
    producers["a"].fail("unplugged")
    producers["b"].close()
    assert sennet.merge(consumers, on_end=lambda *_: None).receive(PATIENCE)[0] == "b"
    run(sennet.merge(consumers, on_end=ends.__setitem__), id)
    assert "unplugged" in str(ends.pop("a")) and ends == {"b": None}


def test_reconnecting_source_outlasts_its_producer():
    ends = []
    merged = sennet.merge({"a": sennet.Consumer("a", reconnect=True)}, on_end=lambda *end: ends.append(end))
    for user in (b"first", b"second"):
        with sennet.Producer("a", 4, keep_last=True) as producer:
            producer.send(b"1234", user=user)
            assert merged.receive(PATIENCE)[1].user == user
    assert (ends, merged.ended) == ([("a", None)], {})


@INTERRUPTED[0]
@INTERRUPTED[1]
def test_ctrl_c_ends_the_wait():
    producers, consumers = sources({"a": 0, "b": 0})
    merged = sennet.merge(consumers)
    assert interrupt(merged.receive, 0.05) == []
    producers["b"].send(b"1234")
    assert merged.receive(PATIENCE)[0] == "b"


def test_bad_sources_are_refused():
    consumer = sennet.Consumer("a", reconnect=True)
    for given, error in [(consumer, TypeError), (["a"], TypeError), ([consumer] * 2, sennet.InvalidArgument)]:
        with pytest.raises(error, match="onsumer"):
            sennet.merge(given)
    with pytest.raises(sennet.Limit, match="256"):
        sennet.merge([consumer] * 257)
    assert list(sennet.merge([])) == []
