"""The watchdog keeps sweeping for as long as a read waits."""

from threading import Thread
from unittest.mock import Mock

from noeta_client.transport.watchdog import Guard, Watchdog


def test_a_timer_that_fires_before_its_thread_has_stored_it_is_set_again():
    timers = []

    def call_later(_seconds, sweep):
        timers.append(timer := Thread(target=sweep))
        if len(timers) == 1:
            # The thread that set the timer is held up, and the sweep gets as far as it can meanwhile.
            timer.start()
            timer.join(0.1)
        return timer

    with Guard(Watchdog(call_later), Mock()):
        timers[0].join()
        assert len(timers) == 2
