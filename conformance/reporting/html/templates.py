"""The pages' templates, set up so that users' text stays text."""

from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from conformance.reporting.vocabulary import EFFECTS, TERMS
from conformance.wording import counted, one_line, plain, sentence, some_of

if TYPE_CHECKING:
    import jinja2


def render(name: str, **values: Any) -> str:
    return _templates().get_template(name).render(effects=EFFECTS, terms=TERMS, **values)


@cache
def _templates() -> "jinja2.Environment":
    import jinja2  # only the process that ends a run pays for it

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
        finalize=lambda value: one_line(value) if type(value) is str else value,
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    templates.filters |= {one.__name__: one for one in (counted, some_of, plain, sentence)} | {"number": "{:,}".format}
    return templates
