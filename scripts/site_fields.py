"""A Griffe extension for the site: a `#:` comment beside or above a field is its docstring."""

import re

import griffe

COMMENT = re.compile(r"\A *#: (.*)|\n.*?  #: (.*)")


class FieldComments(griffe.Extension):
    def on_attribute_instance(self, *, attr, **_):
        lines = attr.lines_collection[attr.filepath][attr.lineno - 2 : attr.lineno]
        if not attr.docstring and (found := COMMENT.search("\n".join(lines))):
            attr.docstring = griffe.Docstring(found[1] or found[2], parent=attr)
