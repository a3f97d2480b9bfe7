"""Stand-ins for workload operators, which make pods as the real ones do on a real API server.

They are the independent side of a test, so they import nothing from `fairtide`. Call
`install_kinds`, start a `JobController` with `for_operators`, and then enter `Operators`.
"""

from support.operators.kinds import install_kinds, remove_workloads
from support.operators.kubelets import Kubelets
from support.operators.manager import Operators
from support.operators.workloads import WORKLOADS, has_failed, has_succeeded, is_suspended

__all__ = [
    "WORKLOADS",
    "Kubelets",
    "Operators",
    "has_failed",
    "has_succeeded",
    "install_kinds",
    "is_suspended",
    "remove_workloads",
]
