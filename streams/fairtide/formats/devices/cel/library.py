"""The only use of the CEL library: parsing, checking types, and the standard functions."""

import re
from functools import cache, lru_cache

from cel_expr_python import cel  # type: ignore[import-untyped]
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings  # type: ignore[import-untyped]

from fairtide.formats.devices.cel.tree import TOO_DEEP, Node, read_tree
from fairtide.formats.devices.cel.values import EvaluationError, Uint, Value, no_overload, type_name
from fairtide.model.errors import InputError, quoted

_BOOL, _INT, _STRING, _DYN = cel.Type.BOOL, cel.Type.INT, cel.Type.STRING, cel.Type.DYN
_LIST, _STRINGS = cel.Type.List(_DYN), cel.Type.List(_STRING)
_QUANTITY = cel.Type.AbstractType("quantity")
_SEMVER = cel.Type.AbstractType("semver")

# Only a protocol buffer could be declared as an object, but the checker resolves dotted names.
_FIELDS = {
    "device.driver": _STRING,
    "device.allowMultipleAllocations": _BOOL,
    "device.attributes": cel.Type.Map(_STRING, cel.Type.Map(_STRING, _DYN)),
    "device.capacity": cel.Type.Map(_STRING, cel.Type.Map(_STRING, _QUANTITY)),
}

# What Kubernetes adds to CEL: names, the result, and the parameters of each overload.
_Signatures = list[tuple[str, cel.Type, list[list[cel.Type]]]]
_FUNCTIONS: _Signatures = [
    ("quantity", _QUANTITY, [[_STRING]]),
    ("isQuantity", _BOOL, [[_STRING]]),
    ("strings.quote", _STRING, [[_STRING]]),
    ("sign", _INT, [[_QUANTITY]]),
    ("semver", _SEMVER, [[_STRING], [_STRING, _BOOL]]),
    ("isSemver", _BOOL, [[_STRING], [_STRING, _BOOL]]),
    ("sets.contains sets.equivalent sets.intersects", _BOOL, [[_LIST, _LIST]]),
]
_METHODS: _Signatures = [
    ("compareTo", _INT, [[_QUANTITY, _QUANTITY], [_SEMVER, _SEMVER]]),
    ("isGreaterThan isLessThan", _BOOL, [[_QUANTITY, _QUANTITY], [_SEMVER, _SEMVER]]),
    ("add sub", _QUANTITY, [[_QUANTITY, _QUANTITY], [_QUANTITY, _INT]]),
    ("isInteger", _BOOL, [[_QUANTITY]]),
    ("asInteger", _INT, [[_QUANTITY]]),
    ("asApproximateFloat", cel.Type.DOUBLE, [[_QUANTITY]]),
    ("major minor patch", _INT, [[_SEMVER]]),
    ("isSorted", _BOOL, [[_LIST]]),
    ("min max sum", _DYN, [[_LIST]]),
    # The library's extension for strings can't share `indexOf` with lists, so it is declared here.
    ("indexOf lastIndexOf", _INT, [[_LIST, _DYN], [_STRING, _STRING], [_STRING, _STRING, _INT]]),
    ("lowerAscii upperAscii trim", _STRING, [[_STRING]]),
    ("charAt", _STRING, [[_STRING, _INT]]),
    ("substring", _STRING, [[_STRING, _INT], [_STRING, _INT, _INT]]),
    ("replace", _STRING, [[_STRING, _STRING, _STRING], [_STRING, _STRING, _STRING, _INT]]),
    ("split", _STRINGS, [[_STRING, _STRING], [_STRING, _STRING, _INT]]),
    ("join", _STRING, [[_STRINGS], [_STRINGS, _STRING]]),
]
_ARGUMENT_TYPES = {
    "bool": _BOOL,
    "int": _INT,
    "uint": cel.Type.UINT,
    "double": cel.Type.DOUBLE,
    "string": _STRING,
    "bytes": cel.Type.BYTES,
    "list": _STRINGS,
}
_MOST_ARGUMENTS = 4
_PLACE = re.compile(r"<input>:(\d+):(\d+): (.*)")
_UNDECLARED = re.compile(r"undeclared reference to '([^']*)'")
_MISAPPLIED = re.compile(r"found no matching overload for '([^']*)'")


def parse(expression: str) -> Node:
    return read_tree(_compile(expression, _selector_environment(True), check=False).serialize())


def check(expression: str, *, with_fields: bool) -> None:
    """Raises unless the types fit together, and the result can be a boolean."""
    program = _compile(expression, _selector_environment(with_fields), check=True)
    try:
        is_boolean = program.return_type() in (_BOOL, _DYN)
    except RuntimeError:  # a type that the library can't show to Python
        is_boolean = False
    if not is_boolean:
        raise InputError("is not boolean")


def call(function: str, is_method: bool, arguments: tuple[Value, ...]) -> Value:
    """A standard function's result. The arguments are scalars, or lists of strings."""
    types = tuple(map(type_name, arguments))
    program = _call_program(function, is_method, types)
    if program is None:
        raise no_overload(function, *arguments)
    data = {
        f"{types[index]}{index}": list(argument) if type(argument) is tuple else argument
        for index, argument in enumerate(arguments)
    }
    result = program.eval(data=data)
    kind = result.type()
    if kind == cel.Type.ERROR:
        raise EvaluationError(_cause(function, result.value()))
    value: Value = result.plain_value()
    if isinstance(value, list):
        return tuple(value)
    if isinstance(value, bytearray):
        return bytes(value)
    return Uint(value) if kind == cel.Type.UINT else value


def _cause(function: str, message: str) -> str:
    if function == "matches":
        return "invalid regular expression"
    if function.endswith("_"):
        return "division by zero" if "zero" in message else "integer overflow"
    return f"invalid argument to {function}"


def _compile(expression: str, environment: cel.Env, *, check: bool) -> cel.Expression:
    try:
        return environment.compile(expression, disable_check=not check)
    except RuntimeError as error:
        raise InputError(_complaint(str(error), check)) from None


def _complaint(message: str, is_about_types: bool) -> str:
    """Our words for the library's, which may change with its version."""
    if "recursion" in message.partition("\n")[0]:
        return TOO_DEEP
    kind = "has a type error" if is_about_types else "has a syntax error"
    if (place := _PLACE.search(message)) is None:
        return kind
    if name := _UNDECLARED.match(place[3]):
        return f"refers to {quoted(name[1])}, which is unknown"
    if name := _MISAPPLIED.match(place[3]):
        return f"applies {quoted(name[1].strip('_@'))} to the wrong types"
    return f"{kind} at line {place[1]}, column {place[2]}"


@cache
def _selector_environment(with_fields: bool) -> cel.Env:
    declarations = [
        cel.FunctionDecl(
            name,
            [
                cel.Overload(f"kubernetes_{name}_{index}", result, parameters, is_method)
                for index, parameters in enumerate(overloads)
            ],
        )
        for signatures, is_method in ((_FUNCTIONS, False), (_METHODS, True))
        for names, result, overloads in signatures
        for name in names.split()
    ]
    extensions = [ext_bindings.ExtBindings(), ext_optional.ExtOptional()]
    variables = {"device": _DYN} | (_FIELDS if with_fields else {})
    return cel.NewEnv(variables=variables, extensions=extensions, functions=declarations)


@cache
def _call_environment() -> cel.Env:
    variables = {
        f"{name}{index}": kind
        for name, kind in _ARGUMENT_TYPES.items()
        for index in range(_MOST_ARGUMENTS)
    }
    return cel.NewEnv(variables=variables, extensions=[ext_strings.ExtStrings()])


@lru_cache(maxsize=1 << 10)
def _call_program(function: str, is_method: bool, types: tuple[str, ...]) -> cel.Expression | None:
    names = [f"{name}{index}" for index, name in enumerate(types)]
    if function == "-_":
        source = f"-{names[0]}"
    elif function.endswith("_"):
        source = function.strip("_").join(names)
    elif is_method:
        source = f"{names[0]}.{function}({', '.join(names[1:])})"
    else:
        source = f"{function}({', '.join(names)})"
    try:
        return _call_environment().compile(source)
    except RuntimeError:
        return None
