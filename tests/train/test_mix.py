from collections import Counter
from itertools import groupby

import pytest

from penjing import InputError
from penjing.train.mix import Mix, Mixer, read_mix

WINDOWS = {"books-en": 60, "web-en": 20, "web-zh": 20}


def drawn(mix, total=100):
    return [*map(Mixer(mix, WINDOWS, total, seed=0).at, range(total))]


def test_one_epoch_sees_every_window_once_and_evenly():
    windows = drawn(Mix())
    assert len(set(windows)) == 100
    assert Counter(name for name, _ in windows[:10]) == {"books-en": 6, "web-en": 2, "web-zh": 2}


def test_weights_and_phases(write):
    mix = read_mix(
        write(
            '[weights]\n"web-*" = 3\n[[phase]]\nsources = ["*-en"]\n[[phase]]\nshare = 3\nweights = {books-en = 0}',
            "m.toml",
        )
    )
    names = [name for name, _ in drawn(mix, 80)]
    assert Counter(names[:20]) == {"books-en": 10, "web-en": 10}
    assert Counter(names[20:]) == {"web-en": 30, "web-zh": 30}


def test_a_misspelt_source_is_an_error():
    with pytest.raises(InputError, match="none of the sources"):
        drawn(Mix(weights={"book": 2}))


def test_a_source_can_come_in_short_runs():
    names = [name for name, _ in drawn(Mix(runs={"web-zh": 5}))]
    assert [len(list(run)) for name, run in groupby(names) if name == "web-zh"] == [5] * 4
