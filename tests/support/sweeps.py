"""A test marked `sweep` tries a fixed sample of its cases, or all of them under `make crashes`."""

import os

WHOLE_SWEEP = bool(os.environ.get("WHOLE_SWEEP"))
