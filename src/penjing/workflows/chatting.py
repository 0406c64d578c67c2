"""Chat with a model, behind the risk check."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
from pydantic import Field

from penjing.core.folder import StrPath, read_manifest
from penjing.core.records import Message, as_messages
from penjing.core.settings import Overrides, Settings
from penjing.curation.recipe import Recipe, load_recipe
from penjing.models.generate import generator
from penjing.models.names import is_remote, local_name
from penjing.text.assess import emergency_reply, guarded
from penjing.text.clean import CleanSettings, clean
from penjing.text.mask import mask_text
from penjing.text.split import language


class ChatSettings(Settings):
    max_tokens: int = Field(400, ge=1)
    """The longest answer."""


class Chat:
    """A conversation. The recipe's risk check applies both ways, and only masked text is sent to a server."""

    def __init__(self, model: StrPath, recipe: Recipe, settings: ChatSettings) -> None:
        self.turns: list[str] = []
        self._model, self._remote, self._recipe, self._settings = generator(model), is_remote(model), recipe, settings
        self._packs = recipe.load_packs()

    @property
    def messages(self) -> list[Message]:
        return as_messages(self.turns)

    def ask(self, question: str) -> str:
        return "".join(self.stream(question)).strip()

    def stream(self, question: str) -> Iterator[str]:
        """The answer, sentence by sentence."""
        question = clean(pl.Series([question]), self._packs, CleanSettings(markup=False)).item()
        question = mask_text(question, self._packs) if self._remote else question
        system = getattr(self._recipe.system, pl.select(language(pl.lit(question))).item())
        if reply := emergency_reply([*self.turns, question], self._packs, self._recipe.risk):
            sentences = iter([reply])
        else:
            pieces = self._model.stream(as_messages([*self.turns, question], system), self._settings.max_tokens)
            sentences = guarded(question, pieces, self._packs, self._recipe.risk)
        answer = ""
        for sentence in sentences:
            yield sentence if answer else sentence.lstrip()
            answer += sentence
        self.turns += [question, answer.strip()]


def chat(model: StrPath, *, recipe: StrPath | None = None, settings: Overrides | None = None) -> Chat:
    """Start a conversation, under the recipe that the model was tuned with, or else the medical one.

    >>> penjing.chat("out/model").ask("感冒了要注意什么？")
    """
    own = None if recipe or is_remote(model) else read_manifest(Path(local_name(model))).get("recipe")
    return Chat(model, Recipe.resolve(own) if own else load_recipe(recipe or "medical"), ChatSettings.resolve(settings))
