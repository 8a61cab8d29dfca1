"""The folders of captures that weren't named."""

import pytest

from argus.cli.numbered import lent
from argus.model.errors import InputError


def test_two_at_once_get_a_folder_each_and_an_empty_one_is_given_up(tmp_path):
    with lent(None, tmp_path) as first, lent(None, tmp_path) as second:
        assert (first.name, second.name) == ("1", "2")
        (second / "manifest.json").touch()
    assert list(tmp_path.glob("*/*")) == [second]


def test_a_failure_leaves_nothing_behind(tmp_path):
    with pytest.raises(KeyError), lent(None, tmp_path):
        raise KeyError
    with pytest.raises(InputError, match="is no folder"), lent(None, tmp_path / "nowhere"):
        pass
    assert not list(tmp_path.iterdir())
