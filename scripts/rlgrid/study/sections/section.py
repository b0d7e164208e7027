"""The base of every mapping in a study file."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, model_validator
from pydantic_core import PydanticCustomError

from rlgrid import suggest


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)
    nullable: ClassVar[set[str]] = set()  # the keys for which null is a value

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return {} if values is None else values
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in values:
            if key not in known:
                context = {"key": str(key), "hint": suggest(str(key), known)}
                raise PydanticCustomError("unknown_key", "unknown key. {hint}", context)
        # A key with nothing after it, as when its entries are commented out, is not set.
        return {k: v for k, v in values.items() if v is not None or k in cls.nullable}

    def given(self, part: type["Section"]) -> dict[str, Any]:
        """Return the values that the file sets in this section, for the keys that `part` has."""
        return self.model_dump(include=set(part.model_fields), exclude_unset=True)
