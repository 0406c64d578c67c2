"""Text in both languages."""

from typing import Any, Self


class Words(str):
    """It is the English, and carries the Chinese."""

    zh: str

    def __new__(cls, en: str, zh: str) -> Self:
        words = super().__new__(cls, en)
        words.zh = zh
        return words

    def __getnewargs__(self) -> Any:
        return str(self), self.zh

    def format(self, *values: object, **named: object) -> "Words":
        """Each language is filled with the values in that language."""
        chinese = [spoken(value, "zh") for value in values], {key: spoken(own, "zh") for key, own in named.items()}
        return Words(str.format(self, *values, **named), self.zh.format(*chinese[0], **chinese[1]))


def spoken(value: Any, language: str) -> Any:
    """Anything but `Words` is returned as it is."""
    return (value.zh if language == "zh" else str(value)) if isinstance(value, Words) else value
