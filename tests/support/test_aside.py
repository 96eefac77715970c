"""The order in which forks, and a thread that gives way to them, get to work."""

import os
import sys
import threading
import time

import pytest

from stepscope.support.processes import aside, await_spare_core

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks"),
]


def stamped():
    return os.getpid(), time.monotonic()


def slowly_stamped():
    time.sleep(0.2)
    return stamped()


def test_the_next_fork_begins_when_another_has_answered_and_before_it_is_asked(tmp_path):
    def compute():
        (tmp_path / "begun").touch()
        return stamped()

    with aside(compute, is_next=True) as later:
        with aside(slowly_stamped) as earlier:
            _, ended = earlier()
        deadline = time.monotonic() + 30
        while not (tmp_path / "begun").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        process, begun = later()

    assert process != os.getpid()
    assert begun > ended


def test_the_next_fork_also_begins_if_no_other_answers():
    with aside(stamped, is_next=True) as later:
        with aside(lambda: os._exit(1)):
            pass
        process, _ = later()

    assert process != os.getpid()


def test_a_thread_that_gives_way_goes_on_once_this_process_only_waits():
    went_on = []
    thread = threading.Thread(target=lambda: (await_spare_core(), went_on.append(True)))

    with aside(slowly_stamped, is_next=True) as result:
        thread.start()
        thread.join(0.2)
        assert not went_on
        result()
        thread.join(30)
        assert went_on


def test_a_thread_that_gives_way_goes_on_once_the_fork_has_answered():
    thread = threading.Thread(target=await_spare_core)

    with aside(slowly_stamped):
        thread.start()
        thread.join(30)
        assert not thread.is_alive()
