"""Say which of an adopted app's files go into the image, and which into neither it nor git."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path

COPY_OF_THE_RUNTIME = "COPY --from=sources /app/runtime runtime\n"


def let_in(names: Iterable[str], root: Path) -> None:
    """Right after the `*`, so that the lines that keep secrets out still have the last word."""
    dockerignore = root / ".dockerignore"
    lines = dockerignore.read_text("utf-8").splitlines() if dockerignore.exists() else []
    if "*" in lines:
        after = lines.index("*") + 1
        lines[after:after] = [f"!{_as_pattern(name)}" for name in sorted(names)]
        dockerignore.write_text("\n".join(lines) + "\n", "utf-8")


def keep_out(paths: Collection[Path], root: Path) -> None:
    """The app may make them again here, or its owner may copy them to run it."""
    lines = "".join(f"/{_as_pattern(str(path))}\n" for path in sorted(paths))
    for name in (".dockerignore", ".gitignore") if paths else ():
        with (root / name).open("a", encoding="utf-8", errors="surrogateescape") as file:
            file.write(f"\n# The adopted app's credentials and databases.\n{lines}")


def install_from(places: Collection[str], root: Path) -> set[str]:
    """Dependencies are installed before the code is copied. Gives those that it could not add."""
    dockerfile = root / "Dockerfile"
    text = dockerfile.read_text("utf-8") if dockerfile.exists() else ""
    plain = {x for x in places if COPY_OF_THE_RUNTIME in text and re.fullmatch(r"[\w./+ -]+", x)}
    if lines := "".join(f'COPY --from=sources ["/app/{x}", "{x}"]\n' for x in sorted(plain)):
        text = text.replace(COPY_OF_THE_RUNTIME, COPY_OF_THE_RUNTIME + lines, 1)
        dockerfile.write_text(text, "utf-8")
    return set(places) - plain


def _as_pattern(name: str) -> str:
    """Neither file can hold a line break, and both trim spaces."""
    return re.sub(r"[^\S ]|^ | $", "?", re.sub(r"[][*?\\]", r"\\\g<0>", name))
