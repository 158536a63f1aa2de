"""Channels that are arithmetic on other channels, evaluated by `simpleeval`."""

import ast
from collections.abc import Mapping
from functools import reduce
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator
from simpleeval import InvalidExpression, SimpleEval

from spanwise.settings import Settings, Text

_OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_OF_ONE = ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan", "asin", "acos", "atan")
# NumPy would take one argument too many as the array to write into, so each is wrapped.
FUNCTIONS: dict[str, Any] = {
    **{name: (lambda f: lambda x: f(x))(getattr(np, name)) for name in _OF_ONE},
    "radians": lambda x: np.radians(x),
    "degrees": lambda x: np.degrees(x),
    "atan2": lambda y, x: np.atan2(y, x),
    "hypot": lambda *values: reduce(np.hypot, values),
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
    "mean": lambda *values: reduce(np.add, values) / len(values),
}
_CONSTANTS = {"pi": np.pi}
_HELP = f"use numbers, channels, + - * / ** and {', '.join(FUNCTIONS)}"


class Formula(Settings):
    """A channel that is computed from others, row by row."""

    formula: str = Field(max_length=500)
    unit: Text
    names: dict[str, Text] = {}
    """Short names for the channels whose own are not plain words."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        try:
            if not self.inputs:
                raise ValueError("the formula names no channel")
            self.evaluate(dict.fromkeys(self.inputs.values(), np.ones(1)))
        except (SyntaxError, InvalidExpression, TypeError, RecursionError, OverflowError):
            raise ValueError(f"cannot read the formula {self.formula!r}: {_HELP}") from None
        return self

    @property
    def inputs(self) -> dict[str, str]:
        """The channel that each name in the formula stands for."""
        nodes = list(ast.walk(self._tree()))
        called = [node.func for node in nodes if isinstance(node, ast.Call)]
        words = {node.id for node in nodes if isinstance(node, ast.Name) and node not in called}
        words -= _CONSTANTS.keys() - self.names.keys()
        return {word: self.names.get(word, word) for word in sorted(words)}

    def evaluate(self, channels: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the formula's values, with NaN where an input is missing or it is undefined."""
        names = {word: np.asarray(channels[name], float) for word, name in self.inputs.items()}
        evaluator = SimpleEval(_OPERATORS, FUNCTIONS, _CONSTANTS | names)
        allowed = (ast.Name, ast.UnaryOp, ast.BinOp, ast.Call)
        evaluator.nodes = {kind: evaluator.nodes[kind] for kind in allowed}
        evaluator.nodes[ast.Constant] = _number
        with np.errstate(all="ignore"):
            values = evaluator.eval(self.formula, self._tree())
        return np.where(np.isfinite(values), values, np.nan)

    def _tree(self) -> ast.expr:
        return ast.parse(self.formula.strip(), mode="eval").body


def _number(node: ast.Constant) -> float:
    if not isinstance(node.value, int | float):
        raise TypeError
    return float(node.value)
