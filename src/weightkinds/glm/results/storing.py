"""A model as JSON. Every later release must open what any release wrote.

Nothing in the file is run: a formula is interpreted, and a family, a layout or a fitter is looked
up by its name among those that are installed.

Version 2 of the format adds the entry "details", the separated coefficients, the degrees of
freedom of clusters and of fitters, and draws.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from weightkinds.blocks import Array
from weightkinds.display import listing, printable, quote
from weightkinds.errors import InvalidModel, UnreadableFile, Unsupported, WeightKindsError
from weightkinds.families import Family
from weightkinds.families.registry import FAMILIES
from weightkinds.glm.design.basis import Basis
from weightkinds.glm.design.structured import SparsePlusLowRank
from weightkinds.glm.fitting.answer import Predictor
from weightkinds.glm.fitting.contract import Fitter, PredictingFitter
from weightkinds.glm.fitting.registry import find
from weightkinds.glm.fitting.settings import raw_settings, with_settings
from weightkinds.glm.formula.encoding import Encoding
from weightkinds.glm.inference.goodness import GoodnessOfFit
from weightkinds.glm.inference.statistics import Method
from weightkinds.glm.inference.uncertainty import Uncertainty
from weightkinds.glm.model.model import Model
from weightkinds.glm.results.recorded import STATISTICS, FitDetails, Recorded, Statistics
from weightkinds.layouts import Layout

_FORMAT = "weightkinds model"
_VERSION = 2


def to_text(model: Model, statistics: Statistics, details: FitDetails) -> str:
    """JSON with one line per entry."""
    family = model.family
    if type(FAMILIES.get(family.name)) is not type(family):
        raise Unsupported(
            f"The family {quote(family.name)} is not installed as a plugin, so a saved model could "
            "not find it again.\nHint: register it with the hook weightkinds_families."
        )
    if fault := details.not_data():
        raise Unsupported(
            f"A model of the fitter {quote(statistics.method.fitter)} cannot be saved: {fault}. A "
            "saved model holds only JSON data, so that loading it runs no code.\n"
            "Hint: save the predictions, or fit the model again where it is needed."
        )
    recorded = Recorded.of(statistics)
    predictor = details.predictor
    design = {
        "kept": model.kept,
        "null": model.null.T,
        "basis": {"columns": model.basis.columns, "combinations": model.basis.combinations.T},
        "sign": model.sign,
        "separated": model.separated,
    }
    content = {
        "format": _FORMAT,
        "version": _VERSION,
        "layout": model.layout.to_dict(),
        "family": {"name": family.name, "settings": _as_json(_family_settings(family))},
        "link": model.link.name,
        "offset": model.offset,
        "encoding": model.encoding.to_dict(),
        "design": _as_json(design),
        "statistics": _as_json(recorded.values),
        "undefined": recorded.reasons,
        "details": {
            "settings": details.settings,
            "predicts": details.predicts,
            "no_predictions": details.no_predictions,
            "state": None if predictor is None else predictor.state,
            "fitter_class": None if predictor is None else _class_to_require(predictor.fitter),
            "n_separated": details.n_separated,
        },
    }
    content["checksum"] = _checksum(content)
    lines = [
        f" {json.dumps(key)}: {json.dumps(value, allow_nan=False)}"
        for key, value in content.items()
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def read(path: Path, fitter: Fitter | None) -> tuple[Model, Recorded, FitDetails]:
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
        if version == 1:
            _upgrade_from_version_1(content)
        model = _read_model(content)
        recorded = _read_statistics(content["statistics"], content["undefined"], model)
        return model, recorded, _read_details(content["details"], recorded.method.fitter, fitter)
    except WeightKindsError as error:
        raise UnreadableFile(f"The model {name} cannot be used here. {error}") from error
    except (KeyError, TypeError, ValueError, IndexError, AttributeError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise UnreadableFile(f"The model {name} is damaged: {printable(reason)}.") from error


def _upgrade_from_version_1(content: dict[str, Any]) -> None:
    """Every model of version 1 predicted from its coefficients."""
    has_groups = content["statistics"]["method"]["groups"] is not None
    content["design"]["separated"] = []
    content["details"] = {
        "settings": {},
        "predicts": "conditional" if has_groups else "mean",
        "no_predictions": None,
        "state": None,
        "n_separated": 0,
    }


def _checksum(content: Mapping[str, Any]) -> str:
    """It survives a tool that reformats the JSON, or writes 1.0 as 1."""
    values = json.loads(json.dumps(content), parse_int=float)
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _family_settings(family: Family) -> dict[str, Any]:
    return {field.name: getattr(family, field.name) for field in fields(family)}


def _as_json(value: Any) -> Any:
    """JSON has no infinity, so a float that is not finite becomes the text that `float` reads."""
    if isinstance(value, Method | GoodnessOfFit):
        return _as_json(vars(value))
    if isinstance(value, Uncertainty):
        return _as_json(value.to_dict())
    if isinstance(value, SparsePlusLowRank):
        rows = [value.rows.data, value.rows.indices, value.rows.indptr]
        parts = {"rows": rows, "factors": value.factors, "left": value.left, "right": value.right}
        return _as_json(parts)
    if isinstance(value, Mapping):
        return {key: _as_json(each) for key, each in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else _as_json(value.tolist())
    if isinstance(value, list | tuple):
        return [_as_json(each) for each in value]
    if isinstance(value, float) and not np.isfinite(value):
        return str(value)
    return value


def _read_model(content: Mapping[str, Any]) -> Model:
    encoding, design = Encoding.from_dict(content["encoding"]), content["design"]
    name, settings = content["family"]["name"], content["family"]["settings"]
    if (family := FAMILIES.get(name)) is None:
        raise Unsupported(f"It needs the plugin that provides the family {quote(name)}.")
    parameters = {key: float(settings[key]) for key in family.extra}
    family = family.at(**(settings | parameters))
    if content["link"] not in family.links or not isinstance(content["offset"], str | None):
        raise ValueError("its link or its offset is not valid")
    columns = len(encoding.names)
    # Indexing a range checks that each stored position is inside it.
    kept = np.arange(columns)[np.array(design["kept"], int)]
    changed = np.arange(len(kept))[np.array(design["basis"]["columns"], int)]
    null = np.array(design["null"], float).reshape(columns - len(kept), columns).T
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
        separated=tuple(design["separated"]),
    )


def _read_statistics(
    stored: Mapping[str, Any], reasons: Mapping[str, Any], model: Model
) -> Recorded:
    read_matrix = partial(_read_matrix, size=model.rank)
    readers: dict[str, Callable[[Any], Any]] = {
        "n_obs": int,
        "n_rows": int,
        "n_dropped": int,
        "n_parameters": int,
        "df_resid": int,
        "method": lambda parts: Method(**parts),
        "coef": lambda values: np.array(values, float).reshape(model.rank),
        "parameters": lambda values: {name: float(each) for name, each in values.items()},
        "uncertainty": lambda parts: Uncertainty.from_dict(parts, model, read_matrix),
        "goodness_of_fit": _read_goodness_of_fit,
    }
    defined = [name for name in STATISTICS if name not in reasons]
    values = {name: readers.get(name, float)(stored[name]) for name in defined}
    return Recorded(values, {name: str(reason) for name, reason in reasons.items()})


def _read_goodness_of_fit(parts: dict[str, Any]) -> GoodnessOfFit:
    test = GoodnessOfFit(**parts)
    return replace(test, statistic=float(test.statistic))  # An infinite one is stored as text.


def _read_matrix(stored: Any, size: int) -> Array | SparsePlusLowRank:
    if not isinstance(stored, dict):
        return np.array(stored, float).reshape(size, size)
    factors = np.array(stored["factors"], float)
    values, columns, starts = stored["rows"]
    entries = (np.array(values, float), np.array(columns, int), np.array(starts, int))
    rows = sparse.csr_array(entries, (len(factors), size))
    rows.check_format()
    left = np.array(stored["left"], float).reshape(size, len(stored["left"][0]))
    right = np.array(stored["right"], float).reshape(left.shape)
    return SparsePlusLowRank(rows, factors, left, right)


def _read_details(stored: Mapping[str, Any], name: str, given: Fitter | None) -> FitDetails:
    settings, predictor = dict(stored["settings"]), None
    if stored["state"] is not None:
        fitter = _saved_fitter(name, settings, given)
        if given is None:
            _require_class(fitter, stored.get("fitter_class"))
        predictor = Predictor(fitter, stored["state"])
    return FitDetails(
        settings=settings,
        predicts=str(stored["predicts"]),
        no_predictions=stored["no_predictions"],
        predictor=predictor,
        n_separated=int(stored["n_separated"]),
    )


def _class_to_require(fitter: Fitter) -> str | None:
    """None for an installed fitter, whose plugin answers for its name in every release."""
    own = type(fitter)
    try:
        installed = type(find(fitter.name))
    except WeightKindsError:
        return own.__qualname__  # It may be installed later, from another module.
    return None if installed is own else f"{own.__module__}.{own.__qualname__}"


def _require_class(fitter: Fitter, required: str | None) -> None:
    """A subclass can inherit an installed fitter's name, and yet predict differently."""
    own = type(fitter)
    if required not in (None, own.__qualname__, f"{own.__module__}.{own.__qualname__}"):
        raise Unsupported(
            f"It was made by the class {quote(required)}, which is not the installed fitter "
            f"{quote(fitter.name)}.\nHint: pass the fitter itself to wk.load as fitter=."
        )


def _saved_fitter(name: str, settings: Mapping[str, Any], given: Fitter | None) -> PredictingFitter:
    """The fitter that can predict from a saved state, with the settings that it had."""
    try:
        fitter = find(name if given is None else given)
    except InvalidModel as absent:
        raise Unsupported(
            f"Its predictions need the plugin that provides the fitter {quote(name)}.\n"
            "Hint: install the plugin, or pass the fitter itself to wk.load as fitter=."
        ) from absent
    if fitter.name != name:
        raise Unsupported(f"It was made by the fitter {quote(name)}, not {quote(fitter.name)}.")
    if unknown := settings.keys() - raw_settings(fitter).keys():
        raise Unsupported(
            f"It has settings that this version of the fitter {quote(name)} lacks: "
            f"{listing(sorted(unknown))}."
        )
    fitter = with_settings(fitter, settings)
    if not isinstance(fitter, PredictingFitter):
        raise Unsupported(f"This version of the fitter {quote(name)} has no method predict.")
    return fitter
