"""A JSON file with a format number and a checksum, and the Python values that JSON lacks."""

import datetime
import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

FORMAT = 1


def encode(value: Any) -> Any:
    """JSON's own values stay as they are. Any other becomes an object with one key, which names its kind."""
    match value:
        case np.ndarray():
            return {"array": encode(value.tolist())}
        case datetime.datetime() | np.datetime64():
            stamp = pd.Timestamp(value)
            return {"timestamp": [stamp.isoformat(), getattr(stamp.tz, "key", None), stamp.unit]}
        case datetime.timedelta() | np.timedelta64():
            return {"duration": pd.Timedelta(value).isoformat()}
        case np.generic() if not isinstance(value.item(), np.generic):
            return encode(value.item())
        case float() if not math.isfinite(value):
            return {"float": repr(float(value))}
        case None | bool() | int() | float() | str():
            return value
        case list():
            return [encode(item) for item in value]
        case tuple():
            return {"tuple": encode(list(value))}
        case dict():
            return {"mapping": [encode(list(pair)) for pair in value.items()]}
        case datetime.date():
            return {"date": value.isoformat()}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
        case pd.Interval():
            return {"interval": encode([value.left, value.right, value.closed])}
    raise TypeError(f"{value!r} cannot be saved, since it is of type {type(value).__name__}; use text or numbers")


def _timestamp(parts: list[Any]) -> pd.Timestamp:
    stamp = pd.Timestamp(parts[0]).as_unit(parts[2])
    return stamp if parts[1] is None else stamp.tz_convert(parts[1])


_KINDS: dict[str, Callable[[Any], Any]] = {
    "array": lambda values: np.array(values, dtype=float),
    "timestamp": _timestamp,
    "duration": pd.Timedelta,
    "float": float,
    "tuple": tuple,
    "mapping": dict,
    "date": datetime.date.fromisoformat,
    "period": lambda parts: pd.Period(*parts),
    "interval": lambda parts: pd.Interval(*parts),
}


def decode(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _KINDS[kind](decode(content))
    return [decode(item) for item in value] if isinstance(value, list) else value


def _checksum(content: dict[str, Any]) -> str:
    """Of the values, so that line ends, indentation and the order of keys do not count."""
    text = json.dumps(content, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def _path(file: Any) -> Path:
    if not isinstance(file, str | os.PathLike):
        raise TypeError(f"file must be a path, not {type(file).__name__}")
    return Path(file).expanduser()


def write_document(file: Any, content: dict[str, Any]) -> None:
    """A reader sees the old file or the new one, and never a part."""
    content = {"format": FORMAT, **content}
    content["checksum"] = _checksum(content)
    lines = (f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}" for key, value in content.items())
    text, target = "{\n" + ",\n".join(lines) + "\n}\n", _path(file).resolve()
    if target.exists() and not target.is_file():
        raise ValueError(f"{file} is not a regular file, so a model cannot be saved in its place")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(stream.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(file)) from error
    finally:
        draft.unlink(missing_ok=True)


def read_document(file: Any) -> dict[str, Any]:
    data = _path(file).read_bytes()
    try:
        content = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{file} is truncated or damaged, or is not JSON from fit.save: {error}") from None
    if not isinstance(content, dict) or type(number := content.get("format")) is not int or number < 1:
        raise ValueError(f"{file} is not a model from fit.save: it has no valid format number")
    if number > FORMAT:
        raise ValueError(
            f"{file} has format {number}, which is newer than format {FORMAT} of this version; upgrade polarfit"
        )
    if content.pop("checksum", None) != _checksum(content):
        raise ValueError(f"{file} was edited or damaged after it was saved: its checksum does not match")
    return content
