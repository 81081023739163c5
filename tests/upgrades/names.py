"""The public names that a library derives from the name of a class or a function, which a rename would change."""

import inspect

from drover.clouds import provider
from workers.web import api
from workers.web.openapi import build_openapi


def derived_names():
    document = build_openapi(api.routes)
    routes = [route for methods in document["paths"].values() for route in methods.values()]
    contracts = [
        kind for _, kind in inspect.getmembers(provider, inspect.isclass) if kind.__module__ == provider.__name__
    ]
    calls = {name for kind in contracts for name, _ in inspect.getmembers(kind, inspect.isfunction) if name[0] != "_"}
    return sorted(
        [
            *(f"OpenAPI schema {name}" for name in document["components"]["schemas"]),
            *(f"OpenAPI operation {route['operationId']}" for route in routes),
            *(f"value of the metric label `call`: {name}" for name in calls),
        ]
    )
