"""Reads, plays and rewrites scenario files. `tests/scenarios/README.md` has the format."""

import re
from collections import Counter
from dataclasses import dataclass, field

from support.scenario_commands import Commands

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)\}")
_RULE = "----"
_NOTHING = "nothing"


@dataclass
class Block:
    """Commands, and what they must print."""

    line: int
    source: list[str] = field(default_factory=list)
    expected: list[str] | None = None


def expand(line):
    """One line for each step of its ranges, which run side by side."""
    first = _RANGE.search(line)
    if first is None:
        return [line]
    return [
        _RANGE.sub(lambda each, step=step: str(int(each[1]) + step).zfill(len(each[1])), line)
        for step in range(int(first[2]) - int(first[1]) + 1)
    ]


def parse(text):
    blocks = [Block(1)]
    for number, line in enumerate(text.splitlines(), 1):
        block = blocks[-1]
        if block.expected is None and line == _RULE:
            block.expected = []
        elif block.expected is None:
            block.source.append(line)
        elif line:
            block.expected.append(line)
        else:
            blocks.append(Block(number + 1))
    assert blocks[-1].expected, f"the scenario must end with {_RULE} and what it expects"
    return blocks


def _commands(source):
    """Each command with the indented lines that continue it."""
    joined = []
    for line in source:
        if line.startswith(" "):
            joined[-1] += "\n" + line
        elif line and not line.startswith("#"):
            joined.append(line)
    return [each for command in joined for each in expand(command)]


def play(blocks):
    """Yields each block with what it printed."""
    commands = Commands()
    for block in blocks:
        printed = [line for command in _commands(block.source) for line in commands.run(command)]
        yield block, printed or [_NOTHING]


def differences(block, printed):
    """The lines expected and not printed (-), and printed and not expected (+)."""
    expected = Counter(line for pattern in block.expected for line in expand(pattern))
    missing, extra = expected - Counter(printed), Counter(printed) - expected
    return [*(f"- {each}" for each in missing.elements()), *(f"+ {e}" for e in extra.elements())]


def failures(text):
    return [
        "\n".join([f"the block at line {block.line}:", *found])
        for block, printed in play(parse(text))
        if (found := differences(block, printed))
    ]


def rewritten(text):
    """The scenario with the real output in place of each expectation that it breaks."""
    parts = [
        [*block.source, _RULE, *(printed if differences(block, printed) else block.expected)]
        for block, printed in play(parse(text))
    ]
    return "\n\n".join("\n".join(part) for part in parts) + "\n"
