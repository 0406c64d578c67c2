"""Ollama's Modelfile. Its template is the model's own, taken apart at the messages."""

from penjing.core.records import as_messages
from penjing.models.examples import prompt_text, stop_token_ids
from penjing.models.load import Tokenizer

_MARK = "\ue002"


def modelfile(tokenizer: Tokenizer, file: str, system: str | None) -> str:
    def around(turns: int, with_system: bool) -> list[str]:
        text = prompt_text(tokenizer, as_messages([_MARK] * turns, _MARK if with_system else None))
        return text.removeprefix(tokenizer.decode(tokenizer("").input_ids)).split(_MARK)  # The runtime adds that start.

    before_system, after_system, before_answer, after_answer, ending = around(3, with_system=True)
    template = (
        f"{{{{ if .System }}}}{before_system}{{{{ .System }}}}{after_system}"
        f"{{{{ else }}}}{around(1, with_system=False)[0]}{{{{ end }}}}"
        '{{ range .Messages }}{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }}'
        f"{before_answer}{{{{ .Content }}}}{after_answer}{{{{ end }}}}{{{{ end }}}}{ending}"
    )
    stops = tokenizer.convert_ids_to_tokens(stop_token_ids(tokenizer))
    lines = [f"FROM ./{file}", f'TEMPLATE """{template}"""', *(f'PARAMETER stop "{stop}"' for stop in stops)]
    quoted = system and system.replace('"', "”")  # Ollama has no escape for a quote.
    return "\n".join([*lines, *([f'SYSTEM """{quoted}"""'] if quoted else [])]) + "\n"
