"""Quantities as people type and read them. Parsers raise ValueError with the fix."""

import re
import unicodedata

MAX_RATE = 1_000_000

_NUMBER = r"(?:\d+(?:_\d+)*(?:\.\d+)?|\.\d+)(?:e[+-]?\d{1,2})?"
_SECONDS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hour", "hours"), 3600.0),
}
_SIZES = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10), ("B", 1))
_TIMES = (("days", 86_400), ("hours", 3_600), ("minutes", 60), ("s", 1))


def _tidy(text: str) -> str:
    tidy = unicodedata.normalize("NFKC", text).strip().lower()
    if re.search(r"\d[,' ]\d", tidy):
        # 1,500 is one and a half in much of the world.
        raise ValueError(f'"{text}" is ambiguous; write numbers like 1500, 1_500 or 1.5')
    return tidy


def seconds(text: str) -> float:
    tidy = _tidy(text)
    if re.fullmatch(_NUMBER, tidy):
        if float(tidy) == 0:
            return 0.0
        raise ValueError(f'"{text}" has no unit; write {tidy}ms or {tidy}s')
    part = rf"({_NUMBER}) *([a-z]+) *"
    parts = re.findall(part, tidy)
    if not re.fullmatch(f"(?:{part})+", tidy) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f'"{text}" is not a time; write it like 250ms, 30s or 2m')
    return round(sum(float(number) * _SECONDS[unit] for number, unit in parts), 9)


def positive_seconds(text: str) -> float:
    if (value := seconds(text)) == 0:
        raise ValueError(f'"{text}" is no time at all; write it like 250ms, 30s or 2m')
    return value


def milliseconds(text: str) -> float:
    return round(positive_seconds(text) * 1000, 6)


def share(text: str) -> float:
    """A percentage, as a fraction of one."""
    match = re.fullmatch(rf"({_NUMBER}) *(%?)", _tidy(text))
    if not match or float(match[1]) > 100:
        raise ValueError(f'"{text}" is not a percentage from 0% to 100%; write it like 0.1%')
    if not match[2] and float(match[1]) != 0:
        raise ValueError(f'"{text}" has no unit; write {match[1]}% if you mean per cent')
    return round(float(match[1]) / 100, 12)


def positive_share(text: str) -> float:
    if (value := share(text)) == 0:
        raise ValueError(f'"{text}" must be above zero; write it like 70%')
    return value


def rate(text: str) -> float:
    match = re.fullmatch(rf"({_NUMBER}) *(?:/ *s|rps|req/s)?", _tidy(text))
    if not match or not 0 < float(match[1]) <= MAX_RATE:
        raise ValueError(
            f'"{text}" is not a rate above 0 and up to {MAX_RATE:_}; '
            "write requests a second, like 500"
        )
    return float(match[1])


def count(text: str) -> int:
    if not re.fullmatch(r"\d+(?:_\d+)*", tidy := _tidy(text)):
        raise ValueError(f'"{text}" is not a whole number; write it like 4')
    return int(tidy)


def show_number(value: float) -> str:
    """Three significant digits, or the whole part if that is longer."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def show_rate(value: float) -> str:
    return f"{show_number(value)}/s"


def show_ms(value: float | None) -> str:
    return "-" if value is None else f"{show_number(value)} ms"


def show_share(value: float) -> str:
    return f"{show_number(value * 100)}%"


def show_count(count: float, noun: str) -> str:
    return f"{count:g} {noun}" if 0 < count <= 1 else f"{count:g} {noun}s"


def show_range(least: int, most: int | None) -> str:
    if most is None:
        return f"{least} or more"
    return f"{least} to {most}" if most > least else f"still {most}"


def show_bytes(size: float) -> str:
    unit, factor = next(each for each in _SIZES if abs(size) >= each[1] or each[1] == 1)
    return f"{show_number(size / factor)} {unit}"


def show_time(seconds: float) -> str:
    unit, factor = next(each for each in _TIMES if seconds >= 2 * each[1] or each[1] == 1)
    return f"{seconds / factor:.0f} {unit}"
