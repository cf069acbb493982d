"""A sweep's report in each of its forms."""

from expt.report import markdown, outline, terminal, webpage
from expt.report.blocks import Details, Table


def print_report(result, explanations=()):
    terminal.show(outline.build(result, explanations, brief=True))


def markdown_of(result, explanations=()):
    return markdown.render(outline.build(result, explanations))


def page_of(result, pictures=(), explanations=()):
    return webpage.render(outline.page(result, pictures, explanations))


def rankings_of(result):
    """The first table of each ranking."""
    return [block for block in outline.build(result) if isinstance(block, Table)]


def details_of(result):
    """The second table of each ranking that has one."""
    return [block.table for block in outline.build(result) if isinstance(block, Details)]
