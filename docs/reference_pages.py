"""Gives the site a reference page for each public class, and one for each module's functions. mkdocs.yml loads it."""

import importlib
import inspect
import itertools
import pkgutil
import re
from functools import cache

import griffe
from mkdocs.structure.files import File

import stfmetrics as stf
from stfmetrics.core.settings import keyword_defaults

OF_EVERY_SCORE = (
    "It also takes the [options of every metric](../options.md), and has the methods of "
    "[`BaseDailyMetric`](BaseDailyMetric.md), such as `update` and `compute`. "
    "[The table of scores](../scores.md) explains the letters in its formula."
)
#: Of the classes that users build on, the methods that are theirs to call or write.
METHODS = ["update", "forward", "compute", "overall", "result", "plot", "loss", "reset", "merge_state"]
HOOKS = ["score", "unit", "perfect", "axes", "own_axes", "over_leads", "details", "review", "why_no_loss"]
MEMBERS = {
    "BaseDailyMetric": [*METHODS, *HOOKS],
    "Suite": [*METHODS, "add_metrics", "members"],
    "Result": [
        "per_lead",
        "overall",
        "axes",
        "details",
        "settings",
        "interval",
        "to_xarray",
        "with_coords",
        "plot",
        "save",
    ],
}


class OurDocstrings(griffe.Extension):
    def on_attribute_instance(self, *, attr, agent, **_):
        """The `#:` comments above an attribute are its docstring."""
        above = (line.strip() for line in reversed(agent.code.splitlines()[: attr.lineno - 1]))
        if comments := list(itertools.takewhile(lambda line: line.startswith("#: "), above)):
            attr.docstring = griffe.Docstring(" ".join(line[3:] for line in reversed(comments)), parent=attr)

    def on_instance(self, *, obj, **_):
        """Markdown would show a docstring's `>>>` as a quotation."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"^>>> .*(\n.+)*", r"```pycon\n\g<0>\n```", obj.docstring.value, flags=re.M)


@cache
def sections():
    """For each public module, the text of each page by its title."""
    names = [f"stfmetrics.{one.name}" for one in pkgutil.iter_modules(stf.__path__) if not one.name.startswith("_")]
    public = [name for name in names if name.split(".")[1] in (*stf.__all__, "lightning", "report")]
    found, seen = {}, set()
    for module in (stf, *map(importlib.import_module, public)):
        things = {name: thing for name in sorted(module.__all__) if (thing := getattr(module, name)) not in seen}
        things = {name: thing for name, thing in things.items() if callable(thing)}
        seen |= set(things.values())
        prefix = (module.__name__ + ".").removeprefix("stfmetrics.")
        functions = "".join(_entry(thing, heading=2) for thing in things.values() if not inspect.isclass(thing))
        pages = {f"{prefix}functions": f"# Functions of `{module.__name__}`\n\n{functions}"} if functions else {}
        pages |= {prefix + name: _class_page(prefix + name, x) for name, x in things.items() if inspect.isclass(x)}
        if pages:
            found[module.__name__] = pages
    return found


def _entry(thing, heading, members=None):
    options = f"heading_level: {heading}" + (f", members: {members}, inherited_members: {members}" if members else "")
    return f"::: {thing.__module__}.{thing.__qualname__}\n    options: {{{options}}}\n\n"


def _class_page(title, cls):
    is_score = issubclass(cls, stf.BaseDailyMetric) and cls is not stf.BaseDailyMetric
    members = [name for name in MEMBERS.get(title, ()) if hasattr(cls, name)]
    return _entry(cls, 1, members) + (_inherited_options(cls) + OF_EVERY_SCORE if is_score else "")


def _inherited_options(cls):
    """A family of scores describes its options once, in its base class."""
    described = {}
    for base in cls.__mro__[: cls.__mro__.index(stf.BaseDailyMetric)]:
        for section in griffe.Docstring(base.__doc__ or "").parse("google", warnings=False):
            for option in section.value if section.kind is griffe.DocstringSectionKind.parameters else ():
                described.setdefault(option.name, None if base is cls else " ".join(option.description.split()))
    taken = keyword_defaults(cls).keys() - set(cls.refuses)
    lines = "".join(f"- **`{name}`**: {text}\n" for name, text in described.items() if text and name in taken)
    return lines and f"**Options of its family:**\n\n{lines}\n"


def on_config(config):
    def entries(pages):
        return [{title.rpartition(".")[2]: f"reference/{title}.md"} for title in pages]

    config.nav += [{module: entries(pages)} for module, pages in sections().items()]


def on_files(files, config):
    for pages in sections().values():
        for title, text in pages.items():
            files.append(File.generated(config, f"reference/{title}.md", content=text))
    return files


def on_page_markdown(markdown, page, **_):
    """In the table of scores, each name leads to its page."""
    if page.file.src_uri != "scores.md":
        return markdown
    return re.sub(r"^\| `([\w.]+)`", r"| [`\1`](reference/\1.md)", markdown, flags=re.M)
