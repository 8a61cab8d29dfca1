"""The order of replays, on a scripted device whose launches disturb the next."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from argus.model.launches import Shape
from argus.target.protocol import Probed
from argus.target.replay import MOST_ROUNDS, replay


class Scripted:
    """A launch takes 1,000 ns and 10 for each of its number. After another function's it takes 500 more."""

    driver, last, taken_ns = None, None, 0

    def launch(self, function):
        self.taken_ns, self.last = 1000 + 10 * function + 500 * (function != self.last), function

    def time_ns(self, launch, stream):
        self.taken_ns = 0
        launch()
        return self.taken_ns

    def function(self, call, image):
        return len(image)

    def __getattr__(self, name):
        return lambda *arguments: ()


@pytest.mark.parametrize("variants", [0, 1, 2, 3])
def test_no_launch_is_charged_for_the_one_before_it(variants, monkeypatch):
    monkeypatch.setattr("argus.target.replay.Snapshot", MagicMock())
    device = Scripted()
    call = SimpleNamespace(function=0, replay_stream=0, replay=device.launch, standing_in=lambda *_: nullcontext())
    probed = [Probed(b"x" * number, 0, 0) for number in range(1, variants + 1)]
    replayed = replay(call, device, Shape((1, 1, 1), (32, 1, 1), 0), [], probed)
    for number, outcome in enumerate([replayed.clean, *replayed.variants]):
        assert outcome.durations_ns == (1000 + 10 * number,) * MOST_ROUNDS
