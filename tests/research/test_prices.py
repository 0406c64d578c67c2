from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

import penjing
from penjing.core.folder import read_jsonl
from penjing.curation.result import curated_folder
from penjing.research.prices import Day, Market, PriceSettings, plain_ticker, read_prices
from penjing.reviewing.actions import Request
from penjing.reviewing.desk import Desk

DAYS = [day for n in range(120) if (day := date(2024, 2, 1) + timedelta(n)).weekday() < 5]
QUESTION = "How did the price move next? Answer up, down or flat."
CLOSES = {day: (10.5, 9.5, 10.0)[n % 3] for n, day in enumerate(DAYS)}


@pytest.mark.parametrize(
    ("ticker", "published", "entry"),
    [
        ("000001", datetime(2024, 3, 5, 9, 29), date(2024, 3, 5)),
        ("000001", datetime(2024, 3, 5, 9, 30), date(2024, 3, 6)),
        ("000001", datetime(2024, 3, 8, 16), date(2024, 3, 11)),
        ("000001", datetime(2024, 3, 5, 2, tzinfo=UTC), date(2024, 3, 6)),
        ("AAPL", datetime(2024, 3, 8, 14, tzinfo=UTC), date(2024, 3, 8)),
        ("AAPL", datetime(2024, 3, 11, 14, tzinfo=UTC), date(2024, 3, 12)),  # Daylight saving has begun.
        ("AAPL", datetime(2024, 1, 5), None),
        ("AAPL", datetime(2025, 1, 5), None),
    ],
)
def test_entry_is_the_first_open_after_publication(ticker, published, entry):
    move = Market({ticker: [Day(day, 10, 11) for day in DAYS]}, PriceSettings()).move_after(ticker, published)
    assert (move and move.entry) == entry


@given(
    st.datetimes(datetime(2024, 2, 1), datetime(2024, 5, 1), timezones=st.just(UTC)),
    st.integers(1, 5),
    st.sets(st.sampled_from(DAYS)),
)
def test_no_label_uses_a_price_from_before_publication(published, horizon, suspended):
    def prices(earlier):
        opened = {day: datetime(*day.timetuple()[:3], 9, 30, tzinfo=ZoneInfo("America/New_York")) for day in DAYS}
        return [
            Day(day, *earlier) if opened[day] <= published else Day(day, 10, CLOSES[day])
            for day in DAYS
            if day not in suspended
        ]

    markets = [Market({"AAPL": prices(earlier)}, PriceSettings(horizon=horizon)) for earlier in ((1, 99), (99, 1))]
    assert markets[0].move_after("AAPL", published) == markets[1].move_after("AAPL", published)


@pytest.fixture
def labelled(write, tmp_path, opened):
    def labelled(day_format="%Y-%m-%d", separator=",", name="labelled"):
        news = [
            ("Code", "Time", "Text"),
            *((1, f"{day:{day_format}} 08:00", f"公司发布第{n}号公告") for n, day in enumerate(DAYS)),
        ]
        news += [(999, f"{DAYS[0]:{day_format}}", "没有行情的公司"), (1, "someday", "没有日期")]
        prices = [("code", "date", "open", "close", "Adj Close")]
        prices += [
            ("000001.SZ", f"{day:{day_format}}", 10, close, close / (1 + (day < date(2024, 3, 1))))
            for day, close in CLOSES.items()
        ]
        texts = ["\n".join(separator.join(map(str, row)) for row in rows) for rows in (news, prices)]
        quotes = (
            texts[1].replace(".5", ",5").replace(".25", ",25").replace(".75", ",75") if separator == ";" else texts[1]
        )
        penjing.label_prices(
            write(texts[0], "news.csv"), tmp_path / name, prices=write(quotes, "prices.csv"), settings={"horizon": 2}
        )
        return opened(tmp_path / name)

    return labelled


def test_the_folder_is_split_by_date_balanced_and_accounted_for(labelled):
    curated = labelled()
    routes, reasons = curated["route"], curated["reason"]
    assert reasons[-2:] == ["no_price", "unreadable"]
    assert (
        max(n for n, route in enumerate(routes) if route == "train")
        < reasons.index("split_gap")
        < routes.index("valid")
    )
    assert all(len(set(counts.values())) == 1 for counts in curated.summary["labels"].values())
    assert curated["evidence"][0] == "-5.0% from the open of 2024-02-01 to the close of 2024-02-02"
    assert (
        labelled("%d/%m/%Y", ";", "european")
        .ledger.select("id", "route", "evidence")
        .equals(curated.ledger.select("id", "route", "evidence"))
    )


def test_news_is_masked_and_a_repost_yields_to_the_first(write, tmp_path, opened):
    text, prices = "Call 415-555-0134 on the merger", write("date,open,close\n2024-02-02,1,2\n2024-02-05,2,1", "A.csv")
    news = write(f"time,text\n2024-02-02 15:00,{text}\n2024-02-02 08:00,{text}\n2024-02-02 08:00,", "n.csv")
    penjing.label_prices([write("time,text", "none.csv"), news], tmp_path / "out", prices=prices)
    curated = opened(tmp_path / "out")
    assert curated["reason"] == ["exact_duplicate", None, "empty"]
    assert curated["original"][1] == [f"[A] Call [PHONE] on the merger\n{QUESTION}", "up"]
    with pytest.raises(penjing.InputError, match="no item has a text, and a price"):
        penjing.label_prices(write("time,text\n2024-02-02 08:00,", "blank.csv"), tmp_path / "blank", prices=prices)


def test_an_ambiguous_date_is_not_guessed(write, tmp_path):
    news, prices = (
        write("ticker,date,text\nA,01/02/2024,News", "n.csv"),
        write("date,open,close\n2024-02-02,1,2", "A.csv"),
    )
    with pytest.raises(penjing.InputError, match="day or month first"):
        penjing.label_prices(news, tmp_path / "out", prices=prices)


def test_distilling_keeps_rationales_that_end_on_the_label_and_hides_valid(labelled, server, tiny, tmp_path):
    curated = labelled()
    server.reply = lambda _: "公告说明公司经营情况发生了变化，不会 down。\n答案：up"
    summary = penjing.distill(curated.folder, tmp_path / "reasoned", teacher=server.model)
    assert (summary["asked"], summary["rationales"]) == (
        len(curated.files["train"]),
        curated.summary["labels"]["train"]["up"],
    )
    assert not [
        row
        for row in curated.files["valid"]
        if row["messages"][0]["content"] in str(server.requests).replace("\\n", "\n")
    ]
    scores = penjing.finetune(tmp_path / "reasoned", tmp_path / "tuned", model=tiny, steps=2)["classification"]
    assert (scores["majority_accuracy"], scores["majority_macro_f1"]) == (0.3333, 0.1667)
    assert sum(scores["confusion"]["up"].values()) == scores["records"] / 3
    assert "Answered flat" in (tmp_path / "tuned/report.html").read_text()
    study = penjing.study(
        "reasoning", tmp_path / "reasoned", tmp_path / "study", model=tiny, steps=1, settings={"seeds": 1}
    )
    assert "majority label" in study["conclusion"][-1]


def test_the_spring_festival_a_locked_day_and_close_to_close():
    days = [Day(date(2024, 2, 8), 10, 10), Day(date(2024, 2, 19), 11, 11), Day(date(2024, 2, 20), 11.3, 11.3)]
    by_open, by_close = (Market({"000001": days}, PriceSettings(start=start)) for start in ("open", "close"))
    locked = by_open.move_after("000001", datetime(2024, 2, 8, 16))
    assert (locked.label, locked.start) == ("up", "the close of 2024-02-08")
    assert [market.move_after("000001", datetime(2024, 2, 19, 16)).label for market in (by_open, by_close)] == [
        "flat",
        "up",
    ]


def test_shanghais_index_is_not_shenzhens_share():
    assert {*map(plain_ticker, ("000001.XSHG", "sh000001", "000001.SS"))} == {"000001.SH"}
    assert {*map(plain_ticker, ("000001.XSHE", "1", "sz000001"))} == {"000001"}


def test_yfinances_own_file_loads(write):
    text = "Price,Close,Close,Open,Open\nTicker,AAPL,MSFT,AAPL,MSFT\nDate,,,,\n2024-02-01,2,4,1,3\n2024-02-02,6,,5,\n"
    prices = read_prices([write(text, "download.csv")], PriceSettings())
    assert {ticker: [day[1:] for day in days] for ticker, days in prices.items()} == {
        "AAPL": [(1, 2), (5, 6)],
        "MSFT": [(3, 4)],
    }


def test_the_report_gives_counts_threshold_and_split_and_follows_a_review(labelled):
    curated = labelled()
    page = (curated.folder / "report.html").read_text()
    assert "at most 1.00% over 2 trading days. Those published from 2024-05-" in page
    folder, recipe = curated_folder(curated.folder)
    first = curated.files["train"][0]
    Desk(folder, recipe.load_packs(), recipe.risk, recipe.policy).decide(
        first["id"], Request(action="reject", reviewer="a")
    )
    label = first["messages"][-1]["content"]
    assert penjing.apply_decisions(folder).labels["train"][label] == curated.summary["labels"]["train"][label] - 1


@pytest.mark.parametrize(
    ("rationale", "fate"),
    [
        ("公告说明公司的订单明显增加，前景改善。\n答案：涨", None),
        ("既然正确答案是上涨，那么公告应当是利好消息。答案：涨", "says that it was told the answer"),
        ("Since the right answer is up, the news must have been good. Answer: up", "says that it was told the answer"),
        ("答案：涨", "gives no reasoning"),
        ("题目给出的数据显示订单明显增加，前景改善，所以答案是上涨。", None),
    ],
)
def test_distilling_reads_chinese_labels_and_accounts_for_what_it_drops(labelled, tmp_path, rationale, fate):
    curated = labelled()
    result, each = (
        penjing.distill(curated.folder, tmp_path / "out", teacher=lambda _: rationale),
        curated.summary["labels"]["train"]["up"],
    )
    assert result.dropped_because == {"ends on another label": 2 * each} | ({fate: each} if fate else {})
    assert len([*read_jsonl(tmp_path / "out/dropped.jsonl")]) == result.asked - result.rationales


@pytest.mark.parametrize(
    "rationale", ["公告说明订单明显减少，因此股价不会上涨。", "公告说明利润已经升至历史最高水平。"]
)
def test_the_end_of_a_chinese_sentence_is_no_label(labelled, tmp_path, rationale):
    assert penjing.distill(labelled().folder, tmp_path / "out", teacher=lambda _: rationale).rationales == 0
