"""Which variables of the inputs are scored together, which of their levels, and what each channel is called."""

import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from stfmetrics.files.axes import Axes
from stfmetrics.files.formats import Opener, main_variables
from stfmetrics.files.location import Location
from stfmetrics.files.notes import Notes
from stfmetrics.files.places import Places
from stfmetrics.files.stored import Stored

FindAxes = Callable[[Stored], Axes]


class Catalogue:
    """The variables in the files of one input."""

    def __init__(self, location: Location, find_axes: FindAxes, opener: Opener, notes: Notes) -> None:
        self.location, self._find_axes = location, find_axes
        #: The positions of the files that hold each variable.
        self._holders: dict[str, list[int]] = {}
        #: The variables of one file of each kind.
        self._kinds: dict[tuple[str, ...], list[Stored]] = {}
        self._paths: list[str] = []
        for position in notes.track(range(len(location.items)), f"Listing {location.pattern}"):
            found = opener.remember(location.items[position], location.pattern, location.variable)
            self._kinds.setdefault(tuple(one.name for one in found), found)
            self._paths.append(found[0].path)
            for name in dict.fromkeys(name for one in found for name in (one.name, one.alias) if name):
                self._holders.setdefault(name, []).append(position)

    def __contains__(self, name: str) -> bool:
        return name.lstrip("/") in self._holders

    @cached_property
    def fields(self) -> list[str]:
        """The variables that look like forecasts or observations, at the surface or on levels."""
        return list(dict.fromkeys(name for found in self._kinds.values() for name in self._fields_among(found)))

    @property
    def has_one_field(self) -> bool:
        """Bare arrays are named after their files, and are one variable all the same."""
        names = [self._fields_among(found) for found in self._kinds.values()]
        is_bare = not any(found[0].has_axis_names for found in self._kinds.values())
        return len(self.fields) == 1 or (is_bare and all(len(own) == 1 for own in names))

    @property
    def is_ambiguous(self) -> bool:
        """Several of a file's variables have the most axes."""
        return any(len(main_variables(found)) > 1 for found in self._kinds.values())

    def _fields_among(self, found: list[Stored]) -> list[str]:
        ranks, errors = {}, []
        for one in (one for one in found if not one.is_helper):
            try:
                letters = set(self._find_axes(one).dims) - {"C"}
                ranks[one.name] = (bool(letters & set("HP")), len(letters))
            except ValueError as error:
                errors.append(error)
        if errors and not any(has_cells for has_cells, _ in ranks.values()):
            raise errors[0]
        return [name for name, rank in ranks.items() if rank == max(ranks.values())]

    def narrowed(self, names: Sequence[str]) -> list[Location]:
        """Each variable with its files: all of them, or its own where each variable has files of its own."""
        holders = {name: self._holders[name.lstrip("/")] for name in names}
        for (name, own), (other, theirs) in itertools.permutations(holders.items(), 2):
            if (lacking := set(theirs) - set(own)) and not set(own).isdisjoint(theirs):
                raise ValueError(
                    f"{self._paths[min(lacking)]} has {other!r} and no variable {name!r}, which the other files of "
                    f"{self.location.pattern} have. Narrow the pattern, or name only variables that every file has."
                )
        items = self.location.items
        return [replace(self.location, variable=x, items=tuple(items[n] for n in own)) for x, own in holders.items()]

    def lacks(self, name: str) -> ValueError:
        is_file = isinstance(self.location.items[0], str)
        fix = "Name the variables of each file in the same order, as in FILE:A,B."
        return ValueError(
            f"{self.location} has no variable {name!r}. It has: {', '.join(self.fields)}. "
            + (fix if is_file else "Pick the same variables of each, as in data[['A', 'B']], or rename them.")
        )


def pair_variables(
    compared: Mapping[str, tuple[Location, FindAxes]],
    further: Mapping[str, tuple[Location, FindAxes]],
    opener: Opener,
    notes: Notes,
    *,
    takes_all: bool,
    picks_one: bool,
) -> list[dict[str, Location]]:
    """For each variable that is scored, where each input has it, by the input's role.

    Args:
        compared: The forecasts, and then the truth.
        further: Inputs that must have whatever those have in common.
        takes_all: Where no input names its variables, score all that the compared ones share.
        picks_one: The preset picks one variable among a Dataset's.
    """
    inputs = {**compared, **further}
    as_given = {role: location for role, (location, _) in inputs.items()}
    lists = {role: location.variables for role, location in as_given.items() if location.variable}
    first = next(iter(as_given.values()))
    is_dataset = len(getattr(first.items[0], "data_vars", ())) > 1 and not picks_one and not lists
    if not takes_all and not is_dataset and all(len(names) == 1 for names in lists.values()):
        return [as_given]
    catalogues = {role: Catalogue(*given, opener, notes) for role, given in inputs.items()}
    alike = [catalogues[role] for role in compared]
    if any(len(names) > 1 or role in compared for role, names in lists.items()):
        slots = _named_slots(lists, as_given)
    elif not takes_all and _has_one_main_field(alike):
        return [as_given]
    elif all(one.has_one_field for one in alike):
        slots = _named_slots({role: catalogues[role].fields[:1] for role in compared} | lists, as_given)
        return [as_given | {role: _locate(role, catalogues, slots)[0] for role in further}]
    else:
        names = _shared_fields(alike, notes) if takes_all else alike[0].fields
        slots = _named_slots({next(iter(compared)): names} | lists, as_given)
    located = {role: _locate(role, catalogues, slots) for role in inputs}
    return [{role: own[position] for role, own in located.items()} for position in range(len(slots))]


def _has_one_main_field(catalogues: Sequence[Catalogue]) -> bool:
    """Whether the first has one variable with the most axes, and no others that every input has too."""
    first, *others = catalogues
    is_all_shared = len(first.fields) > 1 and all(set(first.fields) <= set(other.fields) for other in others)
    return not first.is_ambiguous and not is_all_shared


def _shared_fields(catalogues: Sequence[Catalogue], notes: Notes) -> list[str]:
    first, *others = catalogues
    if not (shared := [name for name in first.fields if all(name in other.fields for other in others)]):
        raise next(one for one in others if first.fields[0] not in one.fields).lacks(first.fields[0])
    # The truth, which is last, often holds far more than was forecast.
    offered = dict.fromkeys(name for one in (first, *others[:-1]) for name in one.fields)
    if left_out := [name for name in offered if name not in shared]:
        notes.facts["Variables left out"] = f"{', '.join(left_out)}, which not every file has"
    return shared


def _named_slots(lists: Mapping[str, Sequence[str]], locations: Mapping[str, Location]) -> list[dict[str, str]]:
    """Each variable's name in the inputs that list theirs. Equal names pair, and the rest pair in order."""
    longest = max(lists, key=lambda role: len(lists[role]))
    slots: list[dict[str, str]] = [{} for _ in lists[longest]]
    for role, names in lists.items():
        if len(set(names)) < len(names):
            raise ValueError(f"A variable of {locations[role]} is named twice: {','.join(names)}. Name each once.")
        if len(names) < len(slots):
            absent = next(name for name in lists[longest] if name not in names)
            raise ValueError(
                f"{locations[longest]} has {absent!r} among its {len(slots)} variables, and only {','.join(names)} of "
                f"{locations[role]} is named. Name as many for each, or name them for one file only."
            )
        renamed = iter(name for name in names if name not in lists[longest])
        for slot, name in zip(slots, lists[longest], strict=True):
            slot[role] = name if name in names else next(renamed)
    return slots


def _locate(role: str, catalogues: Mapping[str, Catalogue], slots: Sequence[dict[str, str]]) -> list[Location]:
    """An input that names no variables has them under another input's names. Each slot gains the one that is found."""
    catalogue = catalogues[role]
    for slot in slots:
        wanted = [slot[role]] if role in slot else list(slot.values())
        if found := [name for name in wanted if name in catalogue]:
            slot[role] = found[0]
            continue
        if len(slots) > 1 or role in slot or not catalogue.has_one_field:
            raise catalogue.lacks(wanted[0])
        # A lone variable may go by another name, unless some input has both names.
        slot[role] = catalogue.fields[0]
        if any(slot[role] in other and wanted[0] in other for other in catalogues.values()):
            raise catalogue.lacks(wanted[0])
        return [catalogue.location]
    return catalogue.narrowed([slot[role] for slot in slots])


def has_levels(places: Places) -> bool:
    """A lone height, such as the 2 m of a temperature, is no axis of levels."""
    if "C" not in places.axes.dims or places.channels is None:
        return False
    return len(places.channels) > 1 or places.stored.neighbours[places.axes.dims["C"]].attrs.get("units") != "m"


def choose_channels(
    inputs: Sequence[Places], levels: Collection[str], shared_only: bool, notes: Notes
) -> dict[str, str] | None:
    """The labels of one variable's scored channels, by the keys that pair them, or None if no input labels them.

    Args:
        inputs: The forecasts, and then the truth. The first that has labels decides.
        levels: If any, the only levels to score.
        shared_only: Leave out the levels that an input lacks.
    """
    labelled = [one for one in inputs if one.channels]
    if not labelled:
        return None
    labels = dict(zip(labelled[0].channel_keys or (), labelled[0].channels or (), strict=True))
    if levels and any(map(has_levels, labelled)):
        return {level: labels.get(level, level) for level in levels}
    shared = {key: x for key, x in labels.items() if all(key in (one.channel_keys or ()) for one in labelled)}
    if not shared_only or not shared:
        return labels
    if left_out := [key for key in labels if key not in shared]:
        notes.facts["Levels left out"] = f"{', '.join(left_out)}, which not every file has"
    return shared


def channel_names(variable: str, inputs: Sequence[Places], keys: Collection[str], count: int, alone: bool) -> list[str]:
    """`z_500` for a level, and `t2m` at the surface. A lone variable keeps labels that are names themselves."""
    if not any(map(has_levels, inputs)):
        return [variable] if count == 1 else [f"{variable}_{position}" for position in range(count)]
    are_names = alone and not any(key.lstrip("-").replace(".", "").isdecimal() for key in keys)
    return [key if are_names else f"{variable}_{key}" for key in keys]
