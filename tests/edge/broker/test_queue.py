import pytest

from spanwise_edge.broker.config import covers
from spanwise_edge.broker.queue import Message, Queue


def drained(queue):
    found, number = [], queue.start
    while item := queue.first_from(number):
        found.append((item[0], int(item[1].payload)))
        number = item[0] + 1
    return found


def filled(folder, count):
    queue = Queue(folder)
    for number in range(count):
        queue.put(Message("gauge", b"%d" % number))
    return queue


@pytest.mark.parametrize("tail", [b"", bytes(4096)])
def test_a_torn_file_costs_only_the_torn_message(tmp_path, tail):
    filled(tmp_path, 1030)
    first = min(tmp_path.iterdir())
    first.write_bytes(first.read_bytes()[:-3] + tail)
    assert drained(Queue(tmp_path)) == [(n, n) for n in range(1030) if n != 1023]


def test_numbers_go_on_after_a_restart_with_nothing_queued(tmp_path):
    filled(tmp_path, 5).drop_before(5)
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [0]
    assert drained(filled(tmp_path, 1)) == [(5, 0)]


def test_only_what_still_waits_is_forced_to_the_disk(tmp_path):
    queue = filled(tmp_path, 2)
    assert queue.overdue() == []
    queue.drop_before(2)
    assert queue.overdue(0) == []
    queue.put(Message("gauge", b"2"))
    assert queue.overdue(0) == [*tmp_path.iterdir(), tmp_path]
    assert queue.overdue(0) == []


def test_a_filter_covers_what_mqtt_says_it_matches():
    assert covers("a/#", "a") and covers("a/+/c", "a//c") and covers("a/#", "a/+/#")
    assert not (covers("a/+", "a/#") or covers("a/b", "a/+") or covers("a/+", "a/b/c"))
