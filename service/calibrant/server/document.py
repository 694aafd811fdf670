"""Prints the OpenAPI document: python -m calibrant.server.document"""

import json

from calibrant.server.app import create_app

if __name__ == "__main__":
    print(json.dumps(create_app().openapi(), indent=2))
