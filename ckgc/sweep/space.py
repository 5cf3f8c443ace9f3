"""A search space: what to run, on which data, with which seeds and resources."""

import math
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from ckgc.data.load import describe
from ckgc.errors import UserError, did_you_mean
from ckgc.presets import resolve
from ckgc.settings import Count, Settings, flatten
from ckgc.strict import Strict
from ckgc.yaml_files import read_mapping

MAX_TRIALS = 100_000
DEFAULT_TRIALS = 12

Values = Annotated[list[Any], Field(min_length=1)]


class Range(Strict):
    """Values to draw from, values to run all of, or bounds. `randint` leaves out its upper bound, as in Tune."""

    choice: Values | None = None
    grid: Values | None = None
    uniform: tuple[float, float] | None = None
    loguniform: tuple[float, float] | None = None
    randint: tuple[int, int] | None = None

    @model_validator(mode="after")
    def _is_one_range(self) -> Self:
        if len(self.model_dump(exclude_none=True)) != 1:
            raise ValueError("give one of choice, grid, uniform, loguniform and randint")
        bounds = self.uniform or self.loguniform or self.randint
        if bounds and (bounds[0] >= bounds[1] or (self.loguniform and bounds[0] <= 0)):
            raise ValueError("the bounds must rise, and be above 0 for loguniform")
        return self

    def extremes(self) -> list[Any]:
        """Values that are all valid only if every draw is."""
        if bounds := self.uniform or self.loguniform:
            return [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi]
        return [self.randint[0], self.randint[1] - 1] if self.randint else self.choice or self.grid or []


class Resources(Strict):
    gpu: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    cpu: Count = 1


class Space(Strict):
    data: Annotated[list[str], Field(min_length=1)] = ["demo"]
    preset: str = "default"
    seeds: Annotated[list[Annotated[int, Field(ge=0)]], Field(min_length=1, max_length=100)] = [0, 1, 2]
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    """Per data set and variant, grid points included."""
    sessions: Count | None = None
    scheduler: Literal["asha", "none"] = "asha"
    reduction: Annotated[int, Field(ge=2)] = 3
    """ASHA keeps one trial in this many at each rung."""
    algorithm: Literal["random", "optuna"] = "random"
    share: bool = True
    """Compute a stage once for all trials that have it in common."""
    resources: Resources = Resources()
    fixed: dict[str, Any] = {}
    search: dict[str, Range] = {}
    variants: dict[str, dict[str, Any]] = {}
    note: str = ""
    """Printed with the results."""

    @field_validator("data", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("data", "seeds")
    @classmethod
    def _without_repeats(cls, values: list[Any]) -> list[Any]:
        if len(set(values)) < len(values):
            raise ValueError("a value is given twice")
        return values

    @property
    def sources(self) -> dict[str, str]:
        """Each data set by its name in results: its path's last part, unless another one shares that."""
        lasts = [Path(describe(data)).name for data in self.data]
        return {last if lasts.count(last) == 1 else data: data for last, data in zip(lasts, self.data, strict=True)}

    @property
    def groups(self) -> list[tuple[str, str]]:
        """Each data set with each variant. Trials compete only within a group."""
        return [(data, variant) for data in self.sources for variant in self.variants or [""]]

    @property
    def prunes(self) -> bool:
        return self.scheduler == "asha" and len(self.groups) == 1

    @property
    def grid_size(self) -> int:
        return math.prod(len(each.grid or [None]) for each in self.search.values())

    @property
    def trials_per_group(self) -> int:
        drawn = any(each.grid is None for each in self.search.values())
        return self.trials or max(self.grid_size, DEFAULT_TRIALS if drawn else 1)

    def settings(self, variant: str, values: Mapping[str, Any]) -> Settings:
        chosen = self.fixed | dict(values) | self.variants.get(variant, {})
        return resolve(chosen.pop("preset", self.preset), chosen)

    def check(self) -> None:
        """Resolve every value that a trial could get."""
        if self.grid_size > self.trials_per_group:
            raise UserError(f"The grid has {self.grid_size} points, more than the {self.trials_per_group} trials.")
        if self.trials_per_group * len(self.groups) > MAX_TRIALS:
            raise UserError(f"The space has more than the limit of {MAX_TRIALS:,} trials.")
        for key in [*self.search, *(key for variant in self.variants.values() for key in variant)]:
            if key.startswith("data."):
                raise UserError(f"{key} decides which facts there are, so it can be fixed but not varied.")
        if both := sorted(self.search.keys() & {key for each in (self.fixed, *self.variants.values()) for key in each}):
            raise UserError(f"{both[0]} is both searched and fixed.")
        # Pairs with k_rerank above k_ret are left out when trials are drawn.
        sizes = {"reranker.k_ret": 10_000, "reranker.k_rerank": 1}
        apart = sizes if sizes.keys() & self.search.keys() else {}
        first = {key: each.extremes()[0] for key, each in self.search.items()} | apart
        for variant in self.variants or [""]:
            self.settings(variant, first)
            for key, each in self.search.items():
                for value in each.extremes():
                    self.settings(variant, first | {key: value})


def shipped() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(resources.files("tune_spaces"))).glob("*.yaml"))}


def load_space(
    space: str | Path | Mapping[str, Any], overrides: Mapping[str, Any], settings: Mapping[str, Any]
) -> Space:
    """A shipped name, a file or a mapping, with the command's options on top. `settings` are fixed everywhere."""
    if isinstance(space, Mapping):
        content = dict(space)
    elif Path(space).is_file():
        content = read_mapping(Path(space))
    elif str(space) in shipped():
        content = read_mapping(shipped()[str(space)])
    else:
        raise UserError(f"{space} is neither a file nor a shipped space. {did_you_mean(str(space), shipped())}")
    content = {key: value for key, value in content.items() if value is not None}
    content |= {key: value for key, value in overrides.items() if value is not None}
    for section in ("resources", "search", "fixed", "variants"):
        if not isinstance(content.setdefault(section, {}), Mapping):
            raise UserError(f"{section} must hold keys and values.")

    settings = flatten(settings)
    wanted = {
        key.removeprefix("resources."): settings.pop(key) for key in list(settings) if key.startswith("resources.")
    }
    content["resources"] = Resources.parse({**content["resources"], **wanted}, "resources.")
    content["fixed"] = flatten(content["fixed"]) | settings
    content["search"] = {key: _range(key, each) for key, each in content["search"].items() if key not in settings}
    content["variants"] = {
        str(name): _variant(name, each or {}, settings) for name, each in content["variants"].items()
    }
    parsed = Space.parse(content)
    parsed.check()
    return parsed


def _range(key: str, content: object) -> Range:
    if not isinstance(content, Mapping):
        raise UserError(f"search: {key} needs a range, as in {{choice: [1, 2]}} or {{uniform: [0, 1]}}.")
    try:
        return Range.parse(content)
    except UserError as error:
        raise UserError(f"search: {key}: {error}") from None


def _variant(name: object, content: object, fixed: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(content, Mapping):
        raise UserError(f"variants: {name} must hold settings by key.")
    return {key: value for key, value in flatten(content).items() if key not in fixed}
