"""The base classes and validators of the models that people write in files: settings and manifests."""

from enum import StrEnum
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator
from pydantic.alias_generators import to_camel

from drover.model.common.validation import normalise_field_names, normalise_name


class ConfigModel(BaseModel):
    """Accepts a field's name in any letter case, and refuses unknown fields."""

    model_config = ConfigDict(
        extra="forbid",
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
        use_attribute_docstrings=True,
        defer_build=True,  # most commands never read one
    )

    @model_validator(mode="before")
    @classmethod
    def _normalise_names(cls, fields: Any) -> Any:
        return normalise_field_names(cls, fields) if isinstance(fields, dict) else fields


class ManifestModel(ConfigModel):
    """A model whose fields are spelt in camelCase, as those of Kubernetes objects are."""

    model_config = ConfigDict(
        alias_generator=lambda name: to_camel(name.rstrip("_")), validate_by_name=True, serialize_by_alias=True
    )


def any_spelling(choices: type[StrEnum]) -> BeforeValidator:
    """Accept an enum's values in any spelling, so that `OnDemand`, `ON_DEMAND` and `on-demand` are the same."""
    known = {normalise_name(choice): choice for choice in choices}
    return BeforeValidator(lambda value: known.get(normalise_name(value), value) if isinstance(value, str) else value)


def _as_list(value: object) -> object:
    """Read one value, or several joined by commas, as a list. Numbers are accepted, as Azure's zones are numbers."""
    items = str(value).split(",") if type(value) in (str, int) else value
    if isinstance(items, list) and all(type(item) in (str, int) for item in items):
        return list(dict.fromkeys(filter(None, (str(item).strip() for item in items))))
    return items


def _as_text(value: object) -> object:
    """Turn YAML's booleans and nulls back into text, which is all that a label or a tag can hold."""
    if not isinstance(value, dict):
        return value
    return {
        key: str(item).lower() if isinstance(item, bool) else "" if item is None else item
        for key, item in value.items()
    }


def _variable_name(name: str) -> str:
    """Check the name without quoting it in the error, because the user may have pasted the secret itself."""
    if not (name.isascii() and name.isidentifier()):
        raise ValueError("must be the name of an environment variable, and not its value")
    return name


EnvVarName = Annotated[str, AfterValidator(_variable_name)]
ONE_OR_MORE = BeforeValidator(_as_list)
TEXT_VALUES = BeforeValidator(_as_text)
