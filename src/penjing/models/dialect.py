"""What one server takes. Servers differ, so it is learned from their errors, once for each command."""

import re
from threading import Lock
from typing import Any

_THINKING_OFF = {
    "chat_template_kwargs": {"enable_thinking": False},  # vLLM
    "reasoning_effort": "none",  # Ollama
    "thinking": {"type": "disabled"},  # DeepSeek
    "enable_thinking": False,  # DashScope
}
_FORMAT = re.compile("response_format|json_schema|json_object|structured output")


class Dialect:
    def __init__(self, extra: dict[str, Any]) -> None:
        """`extra` are the user's own parameters, which are sent as they are."""
        self._extra, self._lock = extra, Lock()
        self._added: dict[str, Any] = {}
        self._refused: set[str] = set()

    def spoken(self, body: dict[str, Any]) -> dict[str, Any]:
        """The request as this server takes it."""
        with self._lock:
            body, refused = body | self._added, set(self._refused)
        if "max_tokens" in refused:
            body["max_completion_tokens"] = body["max_tokens"]
        if "json_schema" in refused and "response_format" in body:
            body["response_format"] = {"type": "json_object"}
        return {name: value for name, value in body.items() if name not in refused} | self._extra

    def learn(self, sent: dict[str, Any], error: str) -> None:
        """From the message with which the server refused a request."""
        named = {name for name in ("temperature", *_THINKING_OFF) if re.search(rf"\b{name}\b", error)}
        with self._lock:
            if "max_completion_tokens" in error:
                self._refused.add("max_tokens")
            if _FORMAT.search(error) and "response_format" in sent:
                plain = sent["response_format"]["type"] == "json_object"
                self._refused.add("response_format" if plain else "json_schema")
            if "enable_thinking" in named and "enable_thinking" not in sent:
                self._added["enable_thinking"] = False
            self._refused |= named & sent.keys()

    def stop_thinking(self) -> None:
        """Try every server's way of saying so. This one will refuse or ignore the others."""
        with self._lock:
            self._added |= _THINKING_OFF
