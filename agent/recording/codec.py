"""Values to JSON's types and back, by their type annotations.

Records, fields and enum members go by name, never by place. A reader skips a field that it does
not know and gives a missing one its default, so a release reads what another wrote. Nothing but
the annotated types is ever built.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from ipaddress import IPv4Address, IPv6Address
from types import NoneType, UnionType
from typing import Any, NamedTuple, Union, get_args, get_origin, get_type_hints

_ADDRESSES = {IPv4Address, IPv6Address}


class Codec(NamedTuple):
    """`decode` raises ValueError or TypeError on anything that `encode` could not have made."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def codec_for(hint: Any, disguise: Callable[[bytes], bytes] = bytes) -> Codec:
    """Every `bytes` value passes through `disguise` on its way out."""
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return _union(inner, disguise)
    if origin in (dict, Mapping):
        pairs = _collection(list, _fixed([codec_for(each, disguise) for each in inner]))
        return Codec(lambda value: pairs.encode(value.items()), lambda raw: dict(pairs.decode(raw)))
    if origin is tuple and inner[-1] is not ...:
        return _fixed([codec_for(each, disguise) for each in inner])
    if origin in (tuple, list, set, frozenset, Sequence):
        return _collection(list if origin is Sequence else origin, codec_for(inner[0], disguise))
    if hint in (int, float, bool, str):
        return Codec(_same, lambda raw: _expect(hint, raw))
    if hint is bytes:
        return Codec(lambda value: disguise(value).hex(), bytes.fromhex)
    if hint in _ADDRESSES:
        return Codec(str, lambda raw: hint(_expect(str, raw)))
    if isinstance(hint, type) and issubclass(hint, Enum):
        return Codec(lambda member: member.value, hint)
    if isinstance(hint, type) and (dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")):
        return _record(hint, disguise)
    raise NotImplementedError(f"{hint} cannot be recorded; add it to {__name__}")


def fields_codec(hints: Mapping[str, Any], disguise: Callable[[bytes], bytes] = bytes) -> Codec:
    """For a dict with these keys, such as a call's arguments."""
    codecs = {name: codec_for(hint, disguise) for name, hint in hints.items()}
    return Codec(
        lambda values: {name: codecs[name].encode(value) for name, value in values.items()},
        lambda raw: {
            name: codecs[name].decode(value)
            for name, value in _expect(dict, raw).items()
            if name in codecs
        },
    )


def _same(value: Any) -> Any:
    return value


def _expect(kind: type, raw: Any) -> Any:
    if type(raw) is not kind and not (kind is float and type(raw) is int):
        raise TypeError(f"expected {kind.__name__}, found {type(raw).__name__}")
    return raw


def _record(kind: Any, disguise: Callable[[bytes], bytes]) -> Codec:
    hints = get_type_hints(kind)
    fields = fields_codec(hints, disguise)
    return Codec(
        lambda value: fields.encode({name: getattr(value, name) for name in hints}),
        lambda raw: kind(**fields.decode(raw)),
    )


def _fixed(items: list[Codec]) -> Codec:
    return Codec(
        lambda values: [item.encode(each) for item, each in zip(items, values, strict=True)],
        lambda raw: tuple(
            item.decode(each) for item, each in zip(items, _expect(list, raw), strict=True)
        ),
    )


def _collection(kind: Any, item: Codec) -> Codec:
    order: Any = sorted if kind in (set, frozenset) else list
    return Codec(
        order if item.encode is _same else lambda values: order(map(item.encode, values)),
        lambda raw: kind(map(item.decode, _expect(list, raw))),
    )


def _union(options: tuple[Any, ...], disguise: Callable[[bytes], bytes]) -> Codec:
    if NoneType in options:
        some = _union(tuple(each for each in options if each is not NoneType), disguise)
        return Codec(
            lambda value: None if value is None else some.encode(value),
            lambda raw: None if raw is None else some.decode(raw),
        )
    if len(options) == 1:
        return codec_for(options[0], disguise)
    if set(options) == _ADDRESSES:
        return Codec(str, lambda raw: (IPv6Address if ":" in raw else IPv4Address)(str(raw)))
    codecs = {option.__name__: codec_for(option, disguise) for option in options}

    def encode(value: Any) -> Any:
        name = type(value).__name__
        return {name: codecs[name].encode(value)}

    def decode(raw: Any) -> Any:
        ((name, value),) = _expect(dict, raw).items()
        if name not in codecs:
            raise ValueError(f"this release knows no {name[:64]!r}")
        return codecs[name].decode(value)

    return Codec(encode, decode)
