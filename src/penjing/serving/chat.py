"""Chat with a model, behind the risk check."""

from collections.abc import Iterator, Sequence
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
from penjing.models.replies import Reply, Sampling
from penjing.privacy.mask import mask
from penjing.safety.guard import emergency_reply, guarded


class ChatSettings(Settings):
    max_tokens: int = Field(400, ge=1)
    """The longest answer."""
    temperature: float = Field(0, ge=0, le=2)
    """With 0 the likeliest token is always taken. Higher values give more varied answers."""
    top_p: float = Field(1, gt=0, le=1)
    """Sample only from the likeliest tokens that together have this probability."""
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    """Makes sampling repeatable."""


class GuardedModel:
    """The recipe's risk check applies both ways, and only masked text is sent to a server."""

    def __init__(self, model: ModelLike, recipe: StrPath | None) -> None:
        """By default the recipe is the one that the model was tuned with, or else the medical one."""
        own = None
        if not is_remote(model) and not is_function(model):
            model = local_name(model)
            own = None if recipe else read_manifest(Path(model)).get("recipe")
        self.recipe = Recipe.stored(own) if own else load_recipe(recipe or "medical")
        self.model, self._remote, self._packs = generator(model), is_remote(model), self.recipe.load_packs()

    def cleaned(self, text: str) -> str:
        return str(clean(strings([text]), self._packs, CleanSettings(markup=False)).item())

    def stream(self, turns: Sequence[Turn], settings: ChatSettings, system: str | None = None) -> Iterator[Reply]:
        """The answer to the last turn, sentence by sentence. The last piece has the model's fault, if there is one."""
        question, faults = turns[-1].content, []
        if reply := emergency_reply(turns, self._packs, self.recipe.risk):
            yield Reply(reply)
            return
        asked = Dialogue(with_system(system or getattr(self.recipe.system, languages_of([question])[0]), turns))
        messages = (mask(asked, self._packs) if self._remote else asked).messages

        def pieces() -> Iterator[str]:
            sampling = Sampling(settings.temperature, settings.top_p, settings.seed)
            for piece in self.model.stream(messages, settings.max_tokens, sampling):
                faults.append(piece.fault)
                yield piece.text

        begun = False
        for sentence in guarded(question, pieces(), self._packs, self.recipe.risk, self.recipe.policy):
            if text := sentence if begun else sentence.lstrip():
                begun = True
                yield Reply(text)
        if faults and faults[-1]:
            yield Reply("", faults[-1])


class Chat:
    """A conversation."""

    def __init__(self, model: GuardedModel, settings: ChatSettings) -> None:
        self.turns: list[Turn] = []
        self._model, self._settings = model, settings

    @property
    def messages(self) -> list[Message]:
        return Dialogue(self.turns).messages

    def ask(self, question: str) -> str:
        return "".join(self.stream(question)).strip()

    def stream(self, question: str) -> Iterator[str]:
        """The answer, sentence by sentence."""
        turns, answer = [*self.turns, Turn("user", self._model.cleaned(question))], ""
        for sentence, _ in self._model.stream(turns, self._settings):
            yield sentence
            answer += sentence
        if answer.strip():  # Otherwise the question can be put again.
            self.turns = [*turns, Turn("assistant", answer.strip())]


def chat(model: ModelLike, *, recipe: StrPath | None = None, settings: Overrides | None = None) -> Chat:
    """Start a conversation, under the recipe that the model was tuned with, or else the medical one.

    >>> penjing.chat("out/model").ask("感冒了要注意什么？")
    """
    chosen = ChatSettings.resolve(settings)
    return Chat(GuardedModel(model, recipe), chosen)
