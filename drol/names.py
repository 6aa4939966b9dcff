"""When two spellings name the same site, column or category, and the safe form of a name."""

import hashlib
import html
import re
import unicodedata

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_PLAIN = re.compile(r"[a-z0-9]+([-_][a-z0-9]+)*")
_SLUG_LENGTH = 40
_MARKUP = re.compile(r"[\\`*\[\]|~]|(?<![^\W_])_|_(?![^\W_])|^[-+#]")
_LINKING = re.compile(r":(?=//)|@|(?<=www)\.")


def shown(name: object) -> str:
    """The name as typed, less surrounding spaces and the `.0` that a float column adds."""
    text = str(name).replace("\0", "").strip()
    whole = _WHOLE_NUMBER.fullmatch(text)
    return whole[1] if whole else text


def key(name: object) -> str:
    """Equal for spellings that differ only in letter case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", shown(name)).casefold().split())


def slug(name: object) -> str:
    """A name fit for paths and MLflow keys. Only names with the same `key` share one."""
    text = key(name)
    if _PLAIN.fullmatch(text) and len(text) <= _SLUG_LENGTH:
        return text
    latin = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()
    stem = "-".join(re.findall(r"[a-z0-9]+", latin))[:_SLUG_LENGTH].strip("-") or "x"
    # No plain name holds "--", so a hashed slug cannot meet a plain one.
    return f"{stem}--{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:10]}"


def as_markdown(text: str) -> str:
    """One line that Markdown shows as it is: no link, picture, tag or emphasis. MLflow's knows few escapes."""
    escaped = _MARKUP.sub(r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))
    return _LINKING.sub(lambda found: f"&#{ord(found[0])};", escaped)
