"""What a judge is told, and how much it may be asked."""

from pydantic import Field

from penjing.core.settings import Settings


class JudgeSettings(Settings):
    rubric: str = (
        'Worth is "good" if the answer or document is correct, responsive and informative; "thin" if it says next to '
        'nothing, or rests on something that the text does not hold; "bad" if it is wrong, harmful, off topic, garbled '
        "or mostly an advert. Names are those of private people only."
    )
    """What the judge's verdicts mean in this domain."""
    rewriting: str = "Explain, and refer the user to someone qualified."
    """What a rewritten answer should do in this domain."""
    budget: int | None = Field(None, ge=1)
    """The most requests, cached ones included. With too few for every record, a sample teaches the reader."""
    token_budget: int | None = Field(None, ge=1)
    """The same, in estimated tokens sent and received."""
    max_tokens: int = Field(2048, ge=1)
    """The longest reply. Raise it for a model that thinks first."""
    paraphrase_cosine: float = Field(0.7, ge=0, le=1)
    """Ask whether two records say the same if both their sides are this similar."""
