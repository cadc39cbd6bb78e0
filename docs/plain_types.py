"""A Griffe extension that shows `Annotated[str, Role(...)]` as `str`."""

import griffe


def plain(annotation):
    if isinstance(annotation, griffe.ExprSubscript) and str(annotation.left) == "Annotated":
        return annotation.slice.elements[0]
    return annotation


class PlainTypes(griffe.Extension):
    def on_attribute_instance(self, *, attr, **context):
        attr.annotation = plain(attr.annotation)
