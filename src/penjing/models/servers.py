"""Each server's key, extra parameters and limits. A key comes from the environment, and is written nowhere."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, ValidationError

from penjing.core.errors import InputError
from penjing.core.settings import Settings, first_fault, read_toml

_OPENAI = "https://api.openai.com/v1"


class Server(Settings):
    key_variable: str | None = None
    """The environment variable that holds its key."""
    extra: dict[str, Any] = Field(default_factory=dict)
    """Added to the body of every request."""
    concurrency: int = Field(default_factory=lambda: int(os.environ.get("PENJING_CONCURRENCY", "8")), ge=1)
    timeout: float = Field(default_factory=lambda: float(os.environ.get("PENJING_TIMEOUT", "300")), gt=0)

    @property
    def key(self) -> str | None:
        return os.environ.get(self.key_variable) if self.key_variable else None


def servers_file() -> Path:
    return Path(os.environ.get("PENJING_SERVERS") or Path.home() / ".config" / "penjing" / "servers.toml")


def origin(url: str) -> tuple[str, str]:
    return urlsplit(url.lower())[:2]


def server_at(url: str, alone: bool) -> Server:
    """Its entry in the servers file.

    Without one, `OPENAI_API_KEY` goes to OpenAI, to `OPENAI_BASE_URL`, and to a server that is `alone` in its command.
    """
    path = servers_file()
    entries = read_toml(path) if path.exists() or os.environ.get("PENJING_SERVERS") else {}
    for address, entry in entries.items():
        if f"{url.rstrip('/')}/".startswith(f"{address.rstrip('/')}/"):
            try:
                server = Server.model_validate(entry)
            except ValidationError as error:
                raise InputError(f"{path}: {address}: {first_fault(error)}.") from None
            if server.key_variable and not server.key:
                raise InputError(f"{url}: its key is missing. Set {server.key_variable}.")
            return server
    owners = {origin(_OPENAI), origin(os.environ.get("OPENAI_BASE_URL", _OPENAI))}
    return Server(key_variable="OPENAI_API_KEY" if alone or origin(url) in owners else None)
