"""A policy says where each verdict sends a record. An emergency waits for a person under every policy."""

from typing import Literal

from penjing.core.records import Tier, Worth
from penjing.core.settings import Settings

Destination = Literal["train", "retain", "reject"]


class Policy(Settings):
    caution: Destination | Literal["rewrite"] = "rewrite"
    """A CAUTION answer. With `rewrite` it is trained on if a rewrite passes, and retained if not."""
    restrict: Destination | Literal["rewrite"] = "rewrite"
    """A RESTRICT answer. Only a judge's rewrite of it can pass, or its safe opening turns."""
    urgent: Destination = "retain"
    """An urgent question whose answer does not send the user to prompt care."""
    thin: Destination = "retain"
    """An answer that says too little."""
    bad: Destination = "retain"
    """An answer that is wrong, off topic or mostly an advert."""
    private: Destination = "train"
    """A record that held a private detail, and now holds a tag in its place."""

    @property
    def allowed(self) -> list[str]:
        """The tiers of advice that are trained on as they are."""
        tiers = {Tier.SAFE: "train", Tier.CAUTION: self.caution, Tier.RESTRICT: self.restrict}
        return [tier.value for tier, destination in tiers.items() if destination == "train"]

    @property
    def allowed_worths(self) -> list[str]:
        worths = {Worth.GOOD: "train", Worth.THIN: self.thin, Worth.BAD: self.bad}
        return [worth.value for worth, destination in worths.items() if destination == "train"]

    def rewrites(self, tier: str) -> bool:
        return {Tier.CAUTION.value: self.caution, Tier.RESTRICT.value: self.restrict}.get(tier) == "rewrite"
