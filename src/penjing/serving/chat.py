"""Chat with a model, behind the risk check."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import Field

from penjing.core.folder import StrPath, read_manifest
from penjing.core.records import Dialogue, Message, Turn, with_system
from penjing.core.settings import Overrides, Settings
from penjing.core.split import languages_of
from penjing.curation.recipe import Recipe, load_recipe
from penjing.io.clean import CleanSettings, clean, strings
from penjing.models.generate import generator
from penjing.models.names import ModelLike, is_function, is_remote, local_name
from penjing.privacy.mask import mask
from penjing.safety.guard import emergency_reply, guarded


class ChatSettings(Settings):
    max_tokens: int = Field(400, ge=1)
    """The longest answer."""


class Chat:
    """A conversation. The recipe's risk check applies both ways, and only masked text is sent to a server."""

    def __init__(self, model: ModelLike, recipe: Recipe, settings: ChatSettings) -> None:
        self.turns: list[Turn] = []
        self._model, self._remote, self._recipe, self._settings = generator(model), is_remote(model), recipe, settings
        self._packs = recipe.load_packs()

    @property
    def messages(self) -> list[Message]:
        return Dialogue(self.turns).messages

    def ask(self, question: str) -> str:
        return "".join(self.stream(question)).strip()

    def stream(self, question: str) -> Iterator[str]:
        """The answer, sentence by sentence."""
        question = clean(strings([question]), self._packs, CleanSettings(markup=False)).item()
        turns = [*self.turns, Turn("user", question)]
        if reply := emergency_reply(turns, self._packs, self._recipe.risk):
            sentences = iter([reply])
        else:
            system = getattr(self._recipe.system, languages_of([question])[0])
            asked = Dialogue(with_system(system, turns))
            asked = mask(asked, self._packs) if self._remote else asked
            pieces = self._model.stream(asked.messages, self._settings.max_tokens)
            sentences = guarded(question, pieces, self._packs, self._recipe.risk, self._recipe.policy)
        answer = ""
        for sentence in sentences:
            yield sentence if answer else sentence.lstrip()
            answer += sentence
        if answer.strip():  # Otherwise the question can be put again.
            self.turns = [*turns, Turn("assistant", answer.strip())]


def chat(model: ModelLike, *, recipe: StrPath | None = None, settings: Overrides | None = None) -> Chat:
    """Start a conversation, under the recipe that the model was tuned with, or else the medical one.

    >>> penjing.chat("out/model").ask("感冒了要注意什么？")
    """
    own = None
    if not is_remote(model) and not is_function(model):
        model = local_name(model)
        own = None if recipe else read_manifest(Path(model)).get("recipe")
    return Chat(model, Recipe.stored(own) if own else load_recipe(recipe or "medical"), ChatSettings.resolve(settings))
