"""The order of replays, on a scripted device whose launches disturb the next."""

import pytest

from argus.model.launches import Shape
from argus.runtime.worker.launch import LoadedLaunch
from argus.runtime.worker.replay import replay
from argus.target.protocol import MOST_ROUNDS, Probed

RIGHT, WIPED = 1, 2


class Scripted:
    """A launch takes 1,000 ns and 10 for each of its number. After another function's it takes 500 more.

    Its one word of memory holds the right result already, which every function but the third writes again.
    """

    function, stream, last, shape = 0, 0, None, Shape((1, 1, 1), (32, 1, 1), 0)
    ranges, before, word = ((0, 4),), (RIGHT,), RIGHT

    def __init__(self, outputs=()):
        self.device = self.driver = self
        self.outputs = outputs

    def run(self, function):
        taken_ns, self.last = 1000 + 10 * function + 500 * (function != self.last), function
        self.word = self.word if function == 3 else RIGHT
        return taken_ns

    def restore(self, which=(0,)):
        self.word = RIGHT if which else self.word

    def fill(self, ranges):
        self.word = WIPED

    def digests(self):
        return (self.word,)

    def changed(self, digests):
        return LoadedLaunch.changed(self, digests)

    def time_ns(self, launch, stream):
        return 0

    def variant(self, probed):
        return len(probed.image)

    def __getattr__(self, name):
        return lambda *arguments: ()


def variants(count):
    return [Probed(b"x" * number, 0, 0) for number in range(1, count + 1)]


@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_no_launch_is_charged_for_the_one_before_it(count):
    replayed = replay(Scripted(), variants(count))
    for number, outcome in enumerate([replayed.clean, *replayed.variants]):
        assert outcome.durations_ns == (1000 + 10 * number,) * MOST_ROUNDS


def test_a_comparison_may_ask_for_fewer_rounds():
    assert len(replay(Scripted(), variants(1), 11).variants[0].durations_ns) == 11


def test_a_variant_that_writes_nothing_differs_though_the_right_result_was_there():
    replayed = replay(Scripted(outputs=[(0, 4)]), variants(3))
    assert [set(each.digests) == set(replayed.clean.digests) for each in replayed.variants] == [True, True, False]
    assert not replayed.changes_nothing and replay(Scripted(), variants(3)).changes_nothing
