"""Judge the records that survive the filters, or as many as the budget allows."""

from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

import polars as pl

from penjing.core.packs import Packs
from penjing.core.progress import say
from penjing.core.records import Reason, Tier, Worth, as_turns
from penjing.dedup.stage import DedupSettings
from penjing.judging.asking import Asker
from penjing.judging.overrule import Columns, rewrite_columns, tries_to_instruct, turn_lists, verdict_columns
from penjing.judging.paraphrases import Pair, ask_paraphrases, close_pairs, questions_on
from penjing.judging.rewrites import Task, rewrite_all, task_for
from penjing.judging.settings import JudgeSettings
from penjing.judging.verdicts import Case, Verdict, as_cases, ask_verdicts, question_on
from penjing.safety.policy import Policy
from penjing.safety.rewrite import stands_alone
from penjing.safety.stage import RiskSettings
from penjing.safety.teaching import Lesson, lesson_from

NEEDS = ("id", "turns", "roles", "system", "risk", "risk_evidence", "doubt", "notes", "other_language")


@dataclass
class Judgement:
    changes: dict[str, Columns] = field(default_factory=dict)
    """By record id, the columns to replace."""
    names: dict[str, list[str]] = field(default_factory=dict)
    """By record id, the names that masking left."""
    lessons: list[Lesson] = field(default_factory=list)
    figures: dict[str, Any] = field(default_factory=dict)


@dataclass
class Judge:
    asker: Asker
    settings: JudgeSettings
    risk: RiskSettings
    policy: Policy
    dedup: DedupSettings
    packs: Packs
    embeddings: Path

    def judge(self, survivors: pl.DataFrame) -> Judgement:
        """`survivors` has the columns `NEEDS`, and `trained`: whether the reader would train on the record."""
        records = self._affordable(survivors)
        pairs = self._close_pairs(records, survivors.height)
        cases = as_cases(records) if records.height else []
        verdicts = ask_verdicts(cases, self.settings.rubric, self.packs, self.asker)
        same = ask_paraphrases(records, pairs, self.asker)
        self.asker.end_round()

        judgement, rows = Judgement(), records.to_dicts()
        for row, case, verdict in zip(rows, cases, verdicts, strict=True):
            self._overrule(judgement, row, case, verdict)
        merged = self._merge(judgement, rows, same)
        tasks = {}
        for row, case, verdict in zip(rows, cases, verdicts, strict=True):
            changes = judgement.changes.get(row["id"], {})
            if isinstance(verdict, str) or "decided_by" not in changes or verdict.risk in self.policy.allowed:
                continue
            if task := task_for(case, verdict, self.packs, self.risk):
                changes |= turn_lists("rewrite", task.fallback)
                if self._is_worth_writing(task, row) and "duplicate_of" not in changes:
                    tasks[row["id"]] = task, row["notes"]
        outcomes = rewrite_all([task for task, _ in tasks.values()], self.settings, self.risk, self.packs, self.asker)
        for (record, (task, notes)), outcome in zip(tasks.items(), outcomes, strict=True):
            judgement.changes[record] |= rewrite_columns(outcome, task.fallback, task.verdict, notes)

        judgement.figures = {
            "model": self.asker.name,
            "survivors": survivors.height,
            "asked": records.height,
            "requests": self.asker.requests,
            "estimated_tokens": self.asker.tokens,
            "unusable": dict(self.asker.unusable),
            "over_budget": self.asker.over_budget,
            "rewrites": len(outcomes),
            "rewrites_passed": sum(not outcome.faults for outcome in outcomes),
            "paraphrases": merged,
            "cleared": sum(bool(changes.get("cleared")) for changes in judgement.changes.values()),
        }
        if self.asker.batch and (retry := self.asker.batch.write_retry()):
            say(f"{retry} holds the requests whose results could not be used.")
        return judgement

    def _affordable(self, survivors: pl.DataFrame) -> pl.DataFrame:
        """All of them, or in turn one at random and one of the most doubtful. Ids are hashes: the lowest are random."""
        risky = ~pl.col("risk").cast(pl.String).is_in(self.policy.allowed).fill_null(True)
        blank = question_on(Case([]), self.settings.rubric, self.packs).tokens
        tokens = blank + pl.col("turns").list.join("").str.len_bytes().cast(pl.Int64) // 3
        survivors = survivors.with_row_index("place").with_columns(requests=1 + 2 * risky.cast(pl.Int64))
        survivors = survivors.with_columns(tokens=tokens * pl.col("requests"), typical=True)
        if self.asker.affords(int(survivors["requests"].sum()), int(survivors["tokens"].sum())):
            return survivors
        margin = pl.when(~risky).then((pl.col("doubt") - self.risk.max_doubt).abs())
        at_random, by_doubt = pl.col("id").rank("ordinal"), margin.rank("ordinal")
        ranked = survivors.with_columns(turn=pl.min_horizontal(at_random, by_doubt), random=at_random).sort(
            "turn", "id"
        )
        totals = ranked.select(pl.col("requests", "tokens").cum_sum()).iter_rows()
        chosen = ranked.head(sum(1 for _ in takewhile(lambda total: self.asker.affords(*total), totals)))
        return chosen.with_columns(typical=pl.col("random") <= pl.col("turn").max()).sort("place")

    def _close_pairs(self, records: pl.DataFrame, survivors: int) -> list[Pair]:
        """Also says what the whole job will need. Paraphrases take only what the budget leaves."""
        requests, tokens, pairs = int(records["requests"].sum()), int(records["tokens"].sum()), []
        if self.dedup.semantic:
            close = close_pairs(records, self.settings.paraphrase_cosine, self.dedup.encoder, self.embeddings)
            close.sort(key=lambda pair: -pair.similarity)
            for pair, question in zip(close, questions_on(records, close), strict=True):
                if self.asker.affords(requests + 1, tokens + question.tokens):
                    requests, tokens = requests + 1, tokens + question.tokens
                    pairs.append(pair)
            self.asker.over_budget += len(close) - len(pairs)
        say(
            f"The judge is to read {records.height:,} of {survivors:,} records: about {requests:,} requests and "
            f"{tokens:,} tokens, less any that are cached. judge.budget and judge.token_budget set a limit."
        )
        return sorted(pairs)

    def _overrule(self, judgement: Judgement, row: Columns, case: Case, verdict: Verdict | str) -> None:
        if isinstance(verdict, str):
            judgement.changes[row["id"]] = {"judge_fault": verdict}
            return
        judgement.names[row["id"]] = verdict.names
        if not row["trained"] and tries_to_instruct(case):
            judgement.changes[row["id"]] = {
                "notes": [*row["notes"], "it gives the judge orders, so the reader decides"]
            }
            return
        changes = judgement.changes[row["id"]] = verdict_columns(case, verdict, row, self.packs.has_tiers)
        lesson = lesson_from(row | changes, as_turns(row["roles"], row["turns"]))
        judgement.lessons.append(lesson._replace(typical=row["typical"]))

    def _merge(self, judgement: Judgement, rows: list[Columns], same: list[Pair]) -> int:
        """A keeper must have the same verdicts, and be no duplicate itself."""
        merged = 0
        for later, earlier, similarity in same:
            own, keepers = (judgement.changes[rows[place]["id"]] for place in (later, earlier))
            alike = all(own.get(name) == keepers.get(name) for name in ("decided_by", "risk", "worth"))
            if alike and "decided_by" in own and "duplicate_of" not in keepers:
                reason = Reason.SEMANTIC_DUPLICATE.value
                own |= {"duplicate_of": rows[earlier]["id"], "duplicate_reason": reason, "similarity": similarity}
                merged += 1
        return merged

    def _is_worth_writing(self, task: Task, row: Columns) -> bool:
        """A rewrite adds no fact, so it cannot mend a thin or wrong answer. The reader must be able to check it."""
        verdict = task.verdict
        mendable = verdict.worth == Worth.GOOD and self.policy.rewrites(verdict.risk) and stands_alone(row["roles"])
        return (verdict.risk == Tier.CRISIS or mendable) and not row["other_language"]
