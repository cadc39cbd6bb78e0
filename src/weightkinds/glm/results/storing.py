"""A model as JSON. Every later release must open what any release wrote.

The file holds no row of the data, and nothing in it is run: a formula is interpreted, and a
family or a layout is looked up by its name among those that are installed.
"""

import json
from collections.abc import Mapping
from dataclasses import fields
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.display import printable, quote
from weightkinds.errors import UnreadableFile, Unsupported, WeightKindsError
from weightkinds.families import Family
from weightkinds.families.registry import FAMILIES
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.structured import Factored
from weightkinds.glm.formula.encoding import Encoding
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.statistics import Method
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model
from weightkinds.glm.results.facts import COUNTS, NAMES, NUMBERS, Facts, Recorded
from weightkinds.layouts import Layout

_FORMAT, _VERSION = "weightkinds model", 1


def to_text(model: Model, fact: Facts) -> str:
    """JSON with a line for each entry."""
    family, recorded = model.family, Recorded.of(fact)
    if type(FAMILIES.get(family.name)) is not type(family):
        raise Unsupported(
            f"The family {quote(family.name)} is not installed as a plugin, so a saved model could "
            "not find it again.\nHint: register it with the hook weightkinds_families."
        )
    content = {
        "format": _FORMAT,
        "version": _VERSION,
        "layout": model.layout.to_dict(),
        "family": {"name": family.name, "settings": _plain(_settings(family))},
        "link": model.link.name,
        "offset": model.offset,
        "encoding": model.encoding.to_dict(),
        "design": _plain(
            {
                "kept": model.kept,
                "null": model.null.T,
                "basis": {
                    "columns": model.basis.columns,
                    "combinations": model.basis.combinations.T,
                },
                "sign": model.sign,
            }
        ),
        "statistics": _plain(recorded.values),
        "undefined": recorded.reasons,
    }
    content["checksum"] = _checksum(content)
    lines = (f" {json.dumps(k)}: {json.dumps(v, allow_nan=False)}" for k, v in content.items())
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read(path: Path) -> tuple[Model, Recorded]:
    name = quote(path)
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise UnreadableFile(f"Cannot open {name}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise UnreadableFile(f"{name} is not a saved model: it is not whole JSON.") from error
    if not isinstance(content, dict) or content.get("format") != _FORMAT:
        raise UnreadableFile(f"{name} is not a saved model.\nHint: fit.save writes those.")
    version = content.get("version")
    if isinstance(version, int) and version > _VERSION:
        raise UnreadableFile(
            f"The model {name} has the format version {version}, and this release reads up to "
            f"{_VERSION}.\nHint: a newer release of weightkinds wrote it, so upgrade."
        )
    try:
        if content.pop("checksum") != _checksum(content):
            raise ValueError("it has changed since it was saved")
        model = _model(content)
        return model, _recorded(content["statistics"], content["undefined"], model.rank)
    except WeightKindsError as error:
        raise UnreadableFile(f"The model {name} cannot be used here. {error}") from error
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UnreadableFile(f"The model {name} is damaged: {printable(reason)}.") from error


def _checksum(content: Mapping[str, Any]) -> str:
    """It survives a tool that lays the JSON out anew, or writes 1.0 as 1."""
    values = json.loads(json.dumps(content), parse_int=float)
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _settings(family: Family) -> dict[str, Any]:
    return {field.name: getattr(family, field.name) for field in fields(family)}


def _plain(value: Any) -> Any:
    """JSON has no infinity, so a float that is not finite becomes the text that `float` reads."""
    if isinstance(value, Method | GoodnessOfFit | Uncertainty):
        return _plain(vars(value))
    if isinstance(value, Factored):
        rows = value.rows
        return _plain(vars(value) | {"rows": [rows.data, rows.indices, rows.indptr]})
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _plain(value.tolist())
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, float) and not np.isfinite(value) else value


def _model(content: Mapping[str, Any]) -> Model:
    encoding, design = Encoding.from_dict(content["encoding"]), content["design"]
    name, settings = content["family"]["name"], content["family"]["settings"]
    if (family := FAMILIES.get(name)) is None:
        raise Unsupported(f"It needs the plugin that provides the family {quote(name)}.")
    family = family.at(**settings | {key: float(settings[key]) for key in family.extra})
    if content["link"] not in family.links or not isinstance(content["offset"], str | None):
        raise ValueError("its link or its offset is not one")
    columns = len(encoding.names)
    kept = np.arange(columns)[np.array(design["kept"], int)]
    null = np.array(design["null"], float).reshape(columns - len(kept), columns).T
    changed = np.arange(len(kept))[np.array(design["basis"]["columns"], int)]
    combinations = np.array(design["basis"]["combinations"], float)
    return Model(
        layout=Layout.from_dict(content["layout"]),
        encoding=encoding,
        offset=content["offset"],
        family=family,
        link=family.link(content["link"]),
        kept=kept,
        null=null,
        basis=Basis(changed, combinations.reshape(len(changed), len(kept)).T),
        sign=int(design["sign"]),
    )


def _recorded(stored: Mapping[str, Any], reasons: Mapping[str, Any], rank: int) -> Recorded:
    def uncertainty(parts: Mapping[str, Any]) -> Uncertainty:
        df = float(parts["df"])
        limits = {
            k: _square(parts[k], rank) for k in ("floor", "unseen") if parts.get(k) is not None
        }
        covariance = _square(parts["covariance"], rank)
        return Uncertainty(covariance, df if df == np.inf else int(df), **limits)

    readers: dict[str, Any] = {
        **dict.fromkeys(COUNTS, int),
        **dict.fromkeys(NUMBERS, float),
        "method": lambda parts: Method(**parts),
        "coef": lambda values: np.array(values, float).reshape(rank),
        "parameters": lambda values: {name: float(each) for name, each in values.items()},
        "uncertainty": uncertainty,
        "goodness_of_fit": lambda parts: GoodnessOfFit(
            **parts | {"statistic": float(parts["statistic"])}
        ),
    }
    values = {name: readers[name](stored[name]) for name in NAMES if name not in reasons}
    return Recorded(values, {name: str(reason) for name, reason in reasons.items()})


def _square(stored: Any, size: int) -> Array | Factored:
    if not isinstance(stored, dict):
        return np.array(stored, float).reshape(size, size)
    factors, (values, columns, starts) = np.array(stored["factors"], float), stored["rows"]
    entries = (np.array(values, float), np.array(columns, int), np.array(starts, int))
    rows = sparse.csr_array(entries, (len(factors), size))
    rows.check_format()
    left = np.array(stored["left"], float).reshape(size, len(stored["left"][0]))
    return Factored(rows, factors, left, np.array(stored["right"], float).reshape(left.shape))
