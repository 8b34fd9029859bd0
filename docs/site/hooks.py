"""What MkDocs needs beyond the plain pages: the reference, a complete menu, and MathML."""

import html
import inspect
import logging
import re
from pathlib import Path
from types import ModuleType

from latex2mathml.converter import convert
from mkdocs.structure.files import File

import bcopt

_log = logging.getLogger("mkdocs.hooks")

_PUBLIC = [getattr(bcopt, name) for name in bcopt.__all__]
_MODULES = [bcopt, *(value for value in _PUBLIC if isinstance(value, ModuleType))]
# What the arithmatex extension makes of $...$ and $$...$$.
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files, config):
    """Add the changelog and a reference for each public module, and complete the menu."""
    sections = {
        title: pages for x in config.nav if isinstance(x, dict) for title, pages in x.items()
    }
    listed = {x for x in config.nav if isinstance(x, str)}.union(*sections.values())
    for page in files.documentation_pages():
        if page.src_uri not in listed:
            sections["More"].append(page.src_uri)
    changelog = Path(config.docs_dir).with_name("CHANGELOG.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "changelog.md", content=changelog.replace("](docs/", "](")))
    sections["More"].append("changelog.md")
    for module in _MODULES:
        files.append(File.generated(config, _page_of(module), content=_reference(module)))
        sections["Reference"].append(_page_of(module))
    return files


def on_page_markdown(markdown, page, **_):
    """Link the list of public names to the reference."""
    if page.file.src_uri == "api.md":
        links = {
            name: f"[`{name}`]({_page_of(module)}#{_identifier(module, name)})"
            for module in _MODULES
            for name in _members(module)
        }
        markdown = re.sub(r"(?<!\[)`(\w+)`", lambda match: links.get(match[1], match[0]), markdown)
    # The tests compare such a block with what the code above it prints.
    return markdown.replace("```text output\n", "```text\n")


def on_page_content(content, page, **_):
    """Turn LaTeX into MathML, which a browser draws without a script."""

    def as_mathml(match):
        tag, latex = match[1], html.unescape(match[2])
        # latex2mathml knows "aligned" by the name "align*".
        latex = re.sub(r"(\\begin|\\end)\{aligned\}", r"\1{align*}", latex)
        mathml = convert(latex, display="block" if tag == "div" else "inline")
        if unknown := re.search(r"\\[a-zA-Z]+", mathml):
            _log.warning("%s: cannot draw %s in %s", page.file.src_uri, unknown[0], latex)
        return f'<{tag} class="arithmatex">{mathml}</{tag}>'

    return _FORMULA.sub(as_mathml, content)


def _members(module):
    return [name for name in module.__all__ if getattr(module, name) not in _MODULES]


def _page_of(module):
    return f"reference/{module.__name__.rpartition('.')[2]}.md"


def _identifier(module, name):
    """Return the path by which mkdocstrings, which reads the source, finds a public name."""
    if module is bcopt.formulations:  # a folder beside the package, with a file for each method
        return f"{getattr(module, name).__module__.removeprefix('bcopt.')}.{name}"
    return f"{module.__name__}.{name}"


def _reference(module):
    parts = [f"# {module.__name__}", inspect.getdoc(module)]
    for name in _members(module):
        parts.append(f"::: {_identifier(module, name)}")
        if module is bcopt.formulations:  # each file's docstring gives its program
            parts.append(f"```text\n{inspect.getmodule(getattr(module, name)).__doc__}```")
    return "\n\n".join(parts)
