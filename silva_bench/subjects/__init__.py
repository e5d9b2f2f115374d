"""What gets verified: our two backends, other libraries, planted faults and a user's code."""

from silva_bench.records import BACKENDS
from silva_bench.subjects.definition import Subject, subject
from silva_bench.subjects.loading import (
    PEERS,
    install_hint,
    is_installed,
    load_subject,
    subject_names,
)
from silva_bench.subjects.modes import Mode
from silva_bench.subjects.signatures import CONSTRUCTIONS

__all__ = [
    "BACKENDS",
    "CONSTRUCTIONS",
    "PEERS",
    "Mode",
    "Subject",
    "install_hint",
    "is_installed",
    "load_subject",
    "subject",
    "subject_names",
]
