"""A CEL selector, and its verdicts on devices."""

from functools import partial
from importlib.util import find_spec

from fairtide.formats.devices.cel.cost import TOO_COSTLY
from fairtide.formats.devices.cel.facts import DeviceFacts
from fairtide.formats.devices.cel.verdicts import Verdict, Verdicts
from fairtide.model.errors import InputError

# Only an evaluation's steps beyond the free ones draw on the reserve, so an ordinary selector never
# runs out, however long it lives.
_FREE_STEPS = 500
_RESERVE_STEPS = 4_000_000


class Selector:
    """Raises `InputError` if the expression doesn't compile, isn't boolean, or is past a limit."""

    def __init__(self, expression: str) -> None:
        if find_spec("cel_expr_python") is None:
            raise InputError("needs cel-expr-python, which is built for Python up to 3.14")
        # These load the CEL library, which a cluster without selectors never needs.
        from fairtide.formats.devices.cel.compiler import compile_selector
        from fairtide.formats.devices.cel.evaluation import evaluate

        self._evaluate = partial(evaluate, compile_selector(expression))
        self._verdicts = Verdicts()
        self._reserve_steps = _RESERVE_STEPS

    def matches(self, device: DeviceFacts) -> bool:
        """Raises `InputError` if the evaluation fails or costs too much.

        Once the reserve is spent, every kind of device that is not in the cache costs too much.
        """
        verdict = self._verdicts.get(device)
        if verdict is None:
            verdict = self._judge(device)
        if isinstance(verdict, str):
            raise InputError(verdict)
        return verdict

    def _judge(self, device: DeviceFacts) -> Verdict:
        if self._reserve_steps <= 0:
            return TOO_COSTLY
        verdict, readings, steps = self._evaluate(device)
        self._reserve_steps -= max(steps - _FREE_STEPS, 0)
        self._verdicts.add(readings, verdict)
        return verdict
