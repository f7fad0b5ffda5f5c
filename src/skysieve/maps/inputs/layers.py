"""Which columns or planes of a source hold each Stokes parameter, and which hold its noise."""

import re
from collections.abc import Sequence
from typing import Literal

from skysieve.core.errors import InputError, suggest
from skysieve.maps.inputs.source import Source

type NoiseKind = Literal["variance", "rms", "inverse variance", "hits"]

_STOKES = {
    "I": re.compile(r"([IT]|TEMP|TEMPERATURE|INTENSITY|SIGNAL)(_STOKES|_MEAN)?|STOKES_?I"),
    "Q": re.compile(r"Q([_-](STOKES|MEAN|POLARI[SZ]ATION))?|STOKES_?Q"),
    "U": re.compile(r"U([_-](STOKES|MEAN|POLARI[SZ]ATION))?|STOKES_?U"),
}
_NOISE_WORDS: dict[NoiseKind, str] = {
    "variance": "COV|VAR|VARIANCE",
    "rms": "RMS|SIGMA|ERR|ERROR",
    "inverse variance": "IVAR|INVVAR",
}
_HITS = re.compile(r"N_?OBS|N?_?HITS?")
_NOT_SKY = re.compile(rf"(.*_)?({'|'.join(_NOISE_WORDS.values())}|STDDEV|MASK)|{_HITS.pattern}")


def stokes_layers(source: Source, stokes: str, columns: object = None) -> list[int] | None:
    """The layer of each of `stokes`, or None if the source lacks any of them."""
    if columns is not None:
        named = list(columns) if isinstance(columns, list | tuple) else [columns]
        if len(named) != len(stokes):
            cause = f"columns names {len(named)} of them, but stokes is {stokes}"
            raise InputError(source.name, cause, "Name one column for each Stokes parameter")
        return [_named(source, str(column).strip().upper()) for column in named]
    found = {
        letter: index
        for index, label in reversed(list(enumerate(source.labels)))
        for letter, pattern in _STOKES.items()
        if pattern.fullmatch(label)
    }
    if not found:
        sky = [index for index, label in enumerate(source.labels) if not _NOT_SKY.fullmatch(label)]
        found = _by_position(source, sky or list(range(len(source.labels))), stokes)
    return [found[letter] for letter in stokes] if set(stokes) <= set(found) else None


def holds_no_sky(source: Source) -> bool:
    """Whether it is labelled as noise, hit counts or a mask, and as nothing else."""
    names = [str(source.header.get("EXTNAME", "")).upper()]
    names = names if source.labels[0] == "PLANE 0" else list(source.labels)
    return all(_NOT_SKY.fullmatch(name) for name in names)


def own_noise(
    source: Source, layers: Sequence[int], stokes: str
) -> tuple[NoiseKind, list[int]] | None:
    """The layers that give the noise of the sky's `layers`, if the source has any."""
    for kind, words in _NOISE_WORDS.items():
        found = [
            _find(source, rf"({letter}{{1,2}}|{re.escape(source.labels[layer])})_({words})")
            for layer, letter in zip(layers, stokes, strict=True)
        ]
        if stokes == "I" and found == [None]:
            found = [_find(source, words)]
        if None not in found:
            return kind, [layer for layer in found if layer is not None]
    hits = _find(source, _HITS.pattern)
    return None if hits is None else ("hits", [hits] * len(stokes))


def noise_layers(source: Source, kind: NoiseKind, stokes: str) -> list[int]:
    """The layers of a file that was given as noise. A single one serves every Stokes parameter."""
    count = len(source.labels)
    if kind == "hits" and (hits := _find(source, _HITS.pattern)) is not None:
        return [hits] * len(stokes)
    words = _NOISE_WORDS.get(kind, "")
    named = [_find(source, rf"{letter}{{1,2}}(_({words}))?") for letter in stokes]
    if None not in named:
        return [layer for layer in named if layer is not None]
    if count in (6, 9):  # a covariance matrix of I, Q and U: its upper triangle, or all of it
        return [((0, 3, 5) if count == 6 else (0, 4, 8))["IQU".index(s)] for s in stokes]
    found = [0] * len(stokes) if count == 1 else stokes_layers(source, stokes)
    if found is None:
        cause = f"it gives no noise for {stokes}"
        raise InputError(source.name, cause, 'Name its column, as in "noise.fits[QQ_COV]"')
    return found


def _by_position(source: Source, sky: list[int], stokes: str) -> dict[str, int]:
    if len(sky) > 3 or (len(sky) == 2 and stokes != "QU" and source.labels[0] == "PLANE 0"):
        cause = f"it is not clear which of its {len(sky)} layers hold {stokes}"
        raise InputError(source.name, cause, "Set stokes, or name them with columns", "stokes")
    return dict(zip("QU" if len(sky) == 2 and stokes == "QU" else "IQU", sky, strict=False))


def _named(source: Source, name: str) -> int:
    if name.isdigit() and int(name) < len(source.labels):
        return int(name)
    if name not in source.labels:
        raise InputError(source.name, f"it has no column '{name}'", suggest(name, source.labels))
    return source.labels.index(name)


def _find(source: Source, pattern: str) -> int | None:
    return next((i for i, label in enumerate(source.labels) if re.fullmatch(pattern, label)), None)
