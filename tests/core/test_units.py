from itertools import pairwise

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from penjing.core.fold import fold_text, unfolded_pattern
from penjing.core.units import code_points, compiled


@given(st.lists(st.none() | st.text()), st.booleans())
def test_code_points_are_pythons_own(texts, folded):
    column = pl.concat([pl.Series(["a slice leaves this out", *texts], dtype=pl.String)[1:], pl.Series(["發"])])
    points, offsets = code_points(column, folded)
    found = ["".join(map(chr, points[start:end])) for start, end in pairwise(offsets)]
    assert found == [fold_text(text or "") if folded else text or "" for text in column]


def test_an_unfolded_pattern_finds_any_width_case_or_script_and_is_no_regex():
    texts = pl.Series(["發燒（ＣＴ）.", "发烧(ct).", "发烧ct.", "发烧(ct)!"])
    assert texts.str.contains(unfolded_pattern("发燒(CT).")).to_list() == [True, True, False, False]


def test_a_loop_runs_where_it_cannot_be_cached():
    assert compiled(eval("lambda n: n + 1"))(1) == 2  # With no source file, Numba finds no place for a cache.
