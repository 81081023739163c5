"""The emulated AWS, with one class for each service.
Read `api.py` first: it checks each request's signature and passes the request to its service."""
