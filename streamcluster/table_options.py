"""How a table is read and how its columns become features."""

from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from streamcluster.errors import InputError, reason_of, suggestion
from streamcluster.renaming import Renaming
from streamcluster.renaming import name_key as name_key

CSV_SETTINGS = ("delimiter", "encoding", "header_row", "closing_rows")
TEXT_SETTINGS = ("decimal", "date_order")


class Settings(BaseModel):
    """A block of settings in which an unknown key is an error that suggests the right one."""

    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"Unknown key {key!r}.{cls._advice(key)}")
        return given

    @classmethod
    def _advice(cls, key: str) -> str:
        return suggestion(key, cls.model_fields)

    @classmethod
    def parse(cls, given: Any, where: str) -> Self:
        try:
            return cls.model_validate({} if given is None else given)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            if first["type"] in ("value_error", "missing"):
                reason = first["msg"].removeprefix("Value error, ")
            elif first["type"] == "model_type":
                reason = f"Must hold keys and values; got {first['input']!r}."
            else:
                reason = f"Must be {reason_of(first)}; got {first['input']!r}."
            raise InputError(f"{where}{', at ' + place if place else ''}: {reason}") from None


class ColumnOptions(Settings):
    type: Literal["number", "date", "category"] | None = None
    transform: Literal["log", "standardize", "none"] | None = None
    fill: float | None = None  # for missing numbers, in place of the median
    weight: Annotated[float, Field(gt=0)] = 1.0


class TableOptions(Settings):
    """`parameters.TABLE_HELP` says what each means."""

    id_needed: ClassVar[bool] = True

    id: str | None = None
    columns: list[str] | None = None
    exclude: list[str] = []
    rename: dict[str, str] = {}
    prepare: bool = True
    missing_values: list[str] = []
    gaps: Literal["skip", "fill", "error"] | None = None
    closing_rows: Literal["detect", "keep"] = "detect"
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str | None = None
    header_row: Annotated[int, Field(ge=0)] | None = None
    decimal: Literal[".", ","] | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    features: dict[str, ColumnOptions] = {}

    @field_validator("rename")
    @classmethod
    def _can_be_followed(cls, rename: dict[str, str]) -> dict[str, str]:
        Renaming(rename)
        return rename

    @property
    def renaming(self) -> Renaming:
        return Renaming(self.rename)

    def as_given(self) -> dict[str, Any]:
        """Without defaults, but for a `prepare` that was asked for: an array must refuse that."""
        given = self.model_dump(include=set(TableOptions.model_fields), exclude_defaults=True)
        return given | self.model_dump(include={"prepare"} & self.model_fields_set)

    def changed(self, names: Iterable[str]) -> list[str]:
        """Those of the settings that differ from their defaults."""
        return [n for n in names if getattr(self, n) != TableOptions.model_fields[n].default]

    def check_for_format(self, name: str, format: str | None) -> None:
        if format != "csv" and (given := self.changed(CSV_SETTINGS)):
            raise InputError(f"{name} is not a CSV file, so {given[0]} does not apply.")

    def check_for_array(self, name: str) -> None:
        """Refuse what only a table has a use for. An array meets `prepare: false` as it is."""
        given = self.changed(
            ("id", "columns", "exclude", "rename", "features", *CSV_SETTINGS, *TEXT_SETTINGS)
        )
        if self.prepare and "prepare" in self.model_fields_set:
            given.append("prepare")
        if given:
            verb = "is" if len(given) == 1 else "are"
            raise InputError(f"{name} is an array: {', '.join(given)} {verb} for tables.")


class ScoringOptions(TableOptions):
    id_needed: ClassVar[bool] = False
