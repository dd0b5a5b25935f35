"""What `leakgrid.plugin` exports is documented."""

import inspect

import pytest

from leakgrid import plugin

EXPORTED = [getattr(plugin, name) for name in plugin.__all__]


@pytest.mark.parametrize("kind", list(filter(inspect.isclass, EXPORTED)))
def test_a_class_documents_its_attributes(kind):
    own = set(inspect.get_annotations(kind)) - {"game", "headline"}
    assert [name for name in own if name[0] != "_" and f" {name}: " not in kind.__doc__] == []


def test_functions_and_abstract_methods_document_their_arguments():
    methods = [getattr(kind, name) for kind in EXPORTED for name in getattr(kind, "__abstractmethods__", ())]
    for function in (*filter(inspect.isfunction, EXPORTED), *methods):
        arguments = set(inspect.signature(function).parameters) - {"self"}
        assert [name for name in arguments if f" {name}: " not in (function.__doc__ or "")] == [], function
