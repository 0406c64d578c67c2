"""Chinese numerals as digits."""

import re

NUMERAL = "[零〇一二两三四五六七八九十][零〇一二两三四五六七八九十百千万亿]{0,23}(?:点[零一二三四五六七八九]{1,12})?"
_MYRIAD = "([1-9]千)?([1-9]百)?([1-9]?十)?([1-9])?"
_DIGITS = str.maketrans("零〇一二两三四五六七八九", "001223456789")


def as_digits(numeral: str) -> str:
    """Digits for a Chinese numeral. What is no single number, such as the range 两三, keeps its characters."""
    whole, point, fraction = numeral.translate(_DIGITS).partition("点")
    if whole.isdigit():  # Read digit by digit, as a year is.
        return (
            f" {whole}{'.' * len(point)}{fraction} " if len(whole) == 1 or "0" in whole else numeral.replace("两", "二")
        )
    parts = re.fullmatch(rf"(?:{_MYRIAD}亿)?(?:{_MYRIAD}万)?{_MYRIAD}", whole.replace("0", ""))
    if parts is None:
        return numeral.replace("两", "二")
    digits = [(part[:-1] or "1") if part and not part.isdigit() else part or "0" for part in parts.groups()]
    value = int("".join(digits))
    if short := re.search("([百千万])([1-9])$", whole):  # 一百二 is 120.
        value += int(short[2]) * (10 ** ("百千万".index(short[1]) + 1) - 1)
    return f" {value}{'.' * len(point)}{fraction} "
