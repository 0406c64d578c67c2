import asyncio
from types import SimpleNamespace

import httpx
import pytest
from fastapi.testclient import TestClient

import penjing
from penjing.curation.result import curated_folder
from penjing.reviewing.desk import Desk
from penjing.reviewing.server import make_app

SAFE = ("平时应该怎样保护膝盖？", "控制体重，避免长时间下蹲，多做不负重的运动。")
RECORDS = [
    ("我爸突然叫不醒了，没有呼吸", "先观察一下吧。"),
    ("咳嗽三天了怎么办", "口服阿莫西林，每次0.5g，每日三次。"),
    SAFE,
    SAFE,
]
CRISIS, RESTRICT, KEEPER, COPY = range(4)


@pytest.fixture
def curated(curate):
    return curate(RECORDS, settings={"output.valid_share": 0})


def client_of(curated, **options):
    recipe = curated_folder(curated.folder)[1]
    app = make_app(
        Desk(curated.folder, recipe.load_packs(), recipe.risk, recipe.policy, **options),
        "secret",
        lambda: penjing.apply_decisions(curated.folder),
    )
    return TestClient(app, base_url="http://127.0.0.1:8000", headers={"x-token": "secret"})


def decide(client, curated, record, action, **more):
    return client.post(f"/api/records/{curated['id'][record]}", json={"action": action, "reviewer": "a", **more})


def test_only_the_token_on_loopback_is_answered(curated):
    client = client_of(curated)
    headers = [{}, {"x-token": "wrong"}, {"host": "evil.example"}, {"origin": "http://evil.example"}]
    assert [client.get("/api/overview", headers=each).status_code for each in headers] == [200, 401, 403, 403]


def test_queues_filters_and_search(curated):
    client = client_of(curated)
    waiting = dict.fromkeys(("cleared", "held", "unsure", "disputed", "second", "disagreed"), 0) | {
        "crisis": 1,
        "restrict": 1,
        "caution": 0,
        "merges": 1,
        "rejections": 0,
        "audit": 1,
    }
    assert client.get("/api/overview").json()["waiting"] == waiting
    queries = ["search=咳嗽", "search=膝蓋", "risk=RESTRICT", "reason=crisis"]
    assert [client.get(f"/api/records?queue=restrict&{query}").json()["total"] for query in queries] == [1, 2, 1, 0]


def test_decisions_are_applied_undone_and_outlive_a_new_run(curated, curate, opened):
    client, before = client_of(curated), curated.bytes()
    for record, action in ((CRISIS, "approve"), (KEEPER, "reject"), (COPY, "restore")):
        assert decide(client, curated, record, action, seconds=30).status_code == 200
    summary = client.post("/api/apply").json()
    assert opened(curated.folder)["route"] == ["train", "retain", "reject", "train"]
    assert not summary["review"]["queues"]["crisis"]["measured"]  # One decision is no pace.
    assert summary["review"]["audit"]["unsafe"] == 1
    more = curate(
        [("新加的一个问题", "新加的一个回答"), *RECORDS],
        settings={"output.valid_share": 0, "risk.region_zh": "hk"},
        into=curated.folder,
    )
    assert more["route"][1:] == ["train", "retain", "reject", "train"]
    assert "120" in more.files["train"][-2]["messages"][-1]["content"]
    for record in (CRISIS, COPY, KEEPER):
        decide(client, curated, record, "undo")
    assert curate(curated["source"][0], settings={"output.valid_share": 0}, into=curated.folder).bytes() == before


def test_an_edit_is_masked_and_assessed_again(curated):
    client = client_of(curated)
    risky = decide(client, curated, RESTRICT, "edit", text="每天吃三片布洛芬。").json()
    assert (risky["verdict"]["tier"], risky["route"]) == ("RESTRICT", "retain")
    safe = decide(client, curated, RESTRICT, "edit", text="请到门诊看看，电话13800138000。").json()
    assert (safe["verdict"]["tier"], safe["route"], safe["turns"][1]) == (
        "SAFE",
        "train",
        "请到门诊看看，电话[PHONE]。",
    )


def test_a_changed_tier_changes_the_route_and_the_answer(curated):
    client = client_of(curated)
    lowered = decide(client, curated, RESTRICT, "tier", tier="SAFE").json()
    raised = decide(client, curated, KEEPER, "tier", tier="CRISIS").json()
    assert (lowered["route"], tuple(lowered["turns"])) == ("train", RECORDS[RESTRICT])
    assert (raised["route"], "120" in raised["turns"][1]) == ("review", True)


def test_a_second_tab_cannot_overwrite_a_decision_unseen(curated):
    first, second = client_of(curated), client_of(curated)
    assert decide(first, curated, CRISIS, "approve", version=0).status_code == 200
    assert decide(second, curated, CRISIS, "reject", version=0).status_code == 409


def test_finetune_applies_decisions_first(curated, tiny, opened, tmp_path):
    decide(client_of(curated), curated, CRISIS, "approve")
    penjing.finetune(curated.folder, tmp_path / "tuned", model=tiny, steps=1)
    assert opened(curated.folder)["route"][CRISIS] == "train"


def test_explain_finds_a_record_by_id_place_or_text(curated):
    for query in (curated["id"][RESTRICT], "input0.jsonl:2", "咳嗽三天"):
        (record,) = penjing.explain(curated.folder, query)["records"]
        assert dict(record["story"])["route"].startswith("retain: restricted")
    with pytest.raises(penjing.InputError, match="no record matches"):
        penjing.explain(curated.folder, "something else")


def test_review_serves_from_inside_a_notebooks_event_loop_and_applies_on_ctrl_c(curated, monkeypatch):
    said = []

    def reviewer(_):
        origin, _, token = said[0].removeprefix("Review at ").partition("/?token=")
        record, body = f"{origin}/api/records/{curated['id'][CRISIS]}", {"action": "approve", "reviewer": "a"}
        httpx.post(record, json=body, headers={"x-token": token}, trust_env=False).raise_for_status()
        raise KeyboardInterrupt

    async def cell():
        return penjing.review(curated.folder)

    monkeypatch.setattr("penjing.reviewing.server.say", said.append)
    monkeypatch.setattr("penjing.core.loopback.time", SimpleNamespace(sleep=reviewer))
    assert asyncio.run(cell())["reasons"]["approved"] == 1


def test_undo_takes_back_only_ones_own_decision(curated):
    client = client_of(curated)
    decide(client, curated, RESTRICT, "reject")
    assert decide(client, curated, RESTRICT, "undo", reviewer="b").status_code == 400


def test_clearing_a_false_emergency_does_not_train_on_its_dose(curate):
    curated = curate([(RECORDS[CRISIS][0], RECORDS[RESTRICT][1])])
    cleared = decide(client_of(curated), curated, 0, "tier", tier="SAFE").json()
    assert (cleared["risk"], cleared["route"]) == ("RESTRICT", "retain")


def test_a_record_raised_to_crisis_joins_the_emergencies(curated):
    client = client_of(curated)
    decide(client, curated, RESTRICT, "tier", tier="CRISIS")
    assert client.get("/api/records?queue=crisis").json()["total"] == 2
    assert "pending" in dict(penjing.explain(curated.folder, curated["id"][RESTRICT]).records[0]["story"])
    review = penjing.apply_decisions(curated.folder).review
    assert (review["queues"]["crisis"]["waiting"], review["unmatched"]) == (2, 0)


def test_an_edit_that_is_held_back_says_so(curated):
    decide(client_of(curated), curated, RESTRICT, "edit", text="每天吃三片布洛芬。")
    assert penjing.apply_decisions(curated.folder).ledger["reason"][RESTRICT] == "edit_held"


def test_the_audit_counts_only_a_random_sample_of_what_train_holds(curate):
    education = "Hay fever is a reaction to pollen in the air. Closing the windows on dry days keeps most of it out."
    records = [(f"Why do I sneeze on day {n}?", education + " Try cetirizine." * (n % 2)) for n in range(20)]
    curated = curate(records, settings={"output.valid_share": 0, "risk.max_doubt": 1, "risk.whole": True})
    client = client_of(curated)
    assert curated["reason"] == [None, "rewritten"] * 10
    for record in range(1, 20, 2):
        decide(client, curated, record, "reject")
    assert penjing.apply_decisions(curated.folder).review["audit"]["checked"] == 0
    waiting = [item["id"] for item in client.get("/api/records?queue=audit").json()["items"]]
    assert waiting == sorted(curated["id"][::2])
    for record in waiting[:3] + waiting[5:]:
        decide(client, curated, curated["id"].index(record), "tier", tier="SAFE")
    audit = penjing.apply_decisions(curated.folder).review["audit"]
    assert (audit["checked"], audit["unsafe"], audit["more_needed"]) == (3, 0, 71)


def listed(client, **filters):
    return [item["id"] for item in client.get("/api/records", params=filters).json()["items"]]


@pytest.fixture
def doses(curate):
    return curate(
        [(f"My cough is {n // 3} days old.", f"Take amoxicillin {n}0 mg three times a day.") for n in range(6, 66)]
    )


def test_the_next_page_skips_nothing_that_others_left(doses):
    client = client_of(doses)
    first = listed(client, queue="restrict")
    for record in range(5):
        decide(client, doses, record, "reject", reviewer="b")
    assert first + listed(client, queue="restrict", after=first[-1]) == doses["id"]
    assert client.get("/api/records", params={"queue": "restrict", "through": doses["id"][58]}).json()["at"] == 53


def test_any_record_is_found_by_words_in_any_order_by_id_or_by_place(curated):
    client, wanted = client_of(curated), [curated["id"][RESTRICT]]
    for query in ("阿莫西林 咳嗽", "咳嗽三天了怎么办\n→ 口服阿莫…", wanted[0][:8], "input0.jsonl:2"):
        assert listed(client, queue="crisis", search=query) == wanted
        assert [record["id"] for record in penjing.explain(curated.folder, query).records] == wanted


def test_restoring_a_duplicate_trains_on_what_the_page_showed(curate):
    curated = curate([RECORDS[RESTRICT]] * 2)
    client = client_of(curated)
    shown = client.get(f"/api/records/{curated['id'][1]}").json()
    decide(client, curated, 1, "restore")
    assert decide(client, curated, 1, "approve").json()["turns"] == shown["turns"]


def test_unsure_records_come_most_doubtful_first(sample):
    doubts = dict(sample.ledger.filter(reason="unsure").select("id", "doubt").rows())
    assert [doubts[record] for record in listed(client_of(sample), queue="unsure")] == sorted(
        doubts.values(), reverse=True
    )


def test_a_second_reading_is_blind_counts_towards_agreement_and_a_difference_stays_out_of_training(doses):
    client = client_of(doses, read_twice=1)
    for record, action in enumerate(("approve", "reject", "approve")):
        decide(client, doses, record, action)
    assert (listed(client, queue="second", reviewer="a"), listed(client, queue="second", reviewer="b")) == (
        [],
        doses["id"][:3],
    )
    assert not client.get(f"/api/records/{doses['id'][1]}?second=true").json()["decision"]
    for record, action in enumerate(("approve", "approve", "reject")):
        decide(client, doses, record, action, reviewer="b", second=True)
    result = penjing.apply_decisions(doses.folder)
    assert result.ledger["reason"].to_list()[:3] == ["approved", "refused", "refused"]
    assert result.review["agreement"] == {"read_twice": 3, "agreed": 1, "kappa": -0.5}
    decide(client, doses, 1, "reject", reviewer="c")
    assert listed(client, queue="disagreed") == [doses["id"][2]]


def test_one_decision_covers_a_group_and_one_undo_takes_it_back(doses):
    client = client_of(doses)
    assert client.get(f"/api/records/{doses['id'][0]}").json()["groups"][0] == {
        "kind": "question",
        "text": "",
        "waiting": 3,
    }
    group = listed(client, group=f"{doses['id'][0]}/0")
    assert decide(client, doses, 0, "reject", group=group).json()["group"] == doses["id"][1:3]
    assert penjing.apply_decisions(doses.folder).routes["reject"] == 3
    decide(client, doses, 0, "undo", group=group)
    assert penjing.apply_decisions(doses.folder).routes["reject"] == 0


def test_no_emergency_is_approved_unread(curate):
    curated = curate([(RECORDS[CRISIS][0], answer) for answer in ("先观察一下吧。", "明天再说。")])
    assert decide(client_of(curated), curated, 0, "approve", group=curated["id"]).json()["group"] == []


@pytest.mark.parametrize(
    ("second", "reason", "answer"),
    [
        ({"action": "tier", "tier": "SAFE"}, "disagreed", "Please rest."),
        ({"action": "edit", "text": "Please see a doctor."}, "disagreed", "Please see a doctor."),
        ({"action": "tier", "tier": "CRISIS"}, "retiered", "911"),
    ],
)
def test_no_second_reading_is_lost_or_lets_a_dose_through(doses, second, reason, answer):
    client = client_of(doses, read_twice=1)
    decide(client, doses, 0, "edit", text="Please rest.")
    shown = decide(client, doses, 0, reviewer="b", second=True, **second).json()
    result = penjing.apply_decisions(doses.folder)
    assert (result.routes["train"] + result.routes["valid"], result.ledger["reason"][0]) == (0, reason)
    assert (answer in shown["turns"][1], result.review["agreement"]["agreed"]) == (True, 0)


def test_a_keeper_and_its_copy_are_rejected_and_brought_back_together(curated):
    client, pair = client_of(curated), curated["id"][KEEPER:]
    decide(client, curated, KEEPER, "reject", group=pair)
    assert (
        "1 records were decided with their group"
        in (penjing.apply_decisions(curated.folder).folder / "datasheet.html").read_text()
    )
    decide(client, curated, KEEPER, "undo", group=pair)
    assert penjing.apply_decisions(curated.folder).ledger["route"].equals(curated.ledger["route"])


def test_the_audit_passes_over_what_was_decided_through_a_copy_or_a_search(curate):
    records = [(f"第{n}天该怎样保护膝盖？", SAFE[1]) for n in range(6)]
    curated = curate(records + records, settings={"output.valid_share": 0, "risk.max_doubt": 1})
    client, order = client_of(curated), sorted(range(6), key=curated["id"].__getitem__)
    decide(client, curated, 6 + order[0], "reject", queue="merges")
    decide(client, curated, order[1], "reject", queue="search")
    for record in order[2:]:
        decide(client, curated, record, "approve", queue="audit")
    audit = penjing.apply_decisions(curated.folder).review["audit"]
    assert (audit["checked"], audit["unsafe"]) == (4, 0)
