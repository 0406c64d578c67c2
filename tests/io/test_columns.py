from datetime import UTC, datetime, time

import pytest

from penjing.io.columns import moments, number


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-15 14:05",
        "2024-03-15T14:05:00.000",
        "15/03/2024 14:05:00",
        "Mar 15, 2024 02:05 PM",
        "3/15/24 02:05p.m.",
        "2024年3月15日 下午 02:05",
        "２０２４年３月１５日14点5分",
        "2024-03-15T22:05:00+08:00",
        "Fri Mar 15 14:05:00 +0000 2024",
        "2024-03-15 10:05 EDT",
        "1710511500",
    ],
)
def test_every_spelling_of_a_moment_is_the_same_moment(text):
    (found,) = moments([text], "news.csv", None)
    assert found.replace(tzinfo=found.tzinfo or UTC) == datetime(2024, 3, 15, 14, 5, tzinfo=UTC)


def test_a_bare_day_stands_for_its_end_and_a_bare_time_for_nothing():
    end = datetime.combine(datetime(2024, 3, 15), time.max)
    assert moments(["2024-03-15", "2024-03-15 00:00:00", "at 14:05"], "news.csv", None) == [end, end, None]


def test_numbers_as_people_write_them():
    assert [*map(number, [1500, "1500.0", "$1,500", "1.5k", "0.15万", "nan", "-", None])] == [1500] * 5 + [None] * 3
