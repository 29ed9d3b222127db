"""Sphinx's settings. The source is the repository's root, so that links work there and here."""

from pygments.lexers.special import TextLexer

project = "matexplore"
extensions = ["myst_parser"]
root_doc = "docs/index"
include_patterns = ["*.md", "docs/*.md", "docs/*/*.md", "checkpoints/README.md"]
myst_heading_anchors = 4
html_theme_options = {"page_width": "76rem", "sidebar_width": "15rem"}


def setup(app):
    app.add_lexer("csv", TextLexer)
