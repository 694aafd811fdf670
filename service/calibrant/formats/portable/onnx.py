"""A version as an ONNX model, of standard operators in double precision."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from calibrant.errors import InvalidInputError, quote
from calibrant.formats.portable import formulas
from calibrant.formats.portable.algebra import Algebra, Operand, Operation, Value
from calibrant.maps.export import Export
from calibrant.maps.knots import KnotMap
from calibrant.maps.segments import Effect
from calibrant.numerics.arrays import Floats
from calibrant.rows.checks.probabilities import SUM_TOLERANCE
from calibrant.rows.checks.scores import ABSENT
from calibrant.rows.identity import Vocabulary, spellings

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise InvalidInputError(
        'An ONNX export needs the onnx extra: pip install ".[onnx]".', "missing_extra"
    ) from None

_OPSET = 17
_OPSET_WITH_TEXT = 20
_ML_OPSET = 3
_USUAL_PADDING = "\t\n\r\u00a0\u3000"
_INPUT = "scores"
_OUTPUT = "probabilities"


def model_bytes(export: Export) -> bytes:
    """Serialize a version as an ONNX model, which gives NaN for an invalid score."""
    if clash := {_INPUT, _OUTPUT} & {*export.segment_columns, *export.feature_columns}:
        raise InvalidInputError(f"A column named {quote(clash.pop())} cannot go into ONNX.")
    task = export.space.task
    graph = _Graph(_OPSET_WITH_TEXT if export.segment_columns else _OPSET)
    width = task.width
    (low, high) = formulas.valid_range(export)
    rows = graph.node("Unsqueeze", _INPUT, [1]) if task.binary else _INPUT
    scores = Value(graph, rows, width)
    if export.space.as_logs:  # -inf is a class that was not among the top tokens
        rows = graph.node("Where", graph.node("IsInf", rows, detect_positive=0), ABSENT, rows)
        scores = Value(graph, rows, width)
    valid = graph.between(scores, low, high)
    if formulas.sums_to_one(export):
        total = graph.between(graph.across("Add", scores), 1 - SUM_TOLERANCE, 1 + SUM_TOLERANCE)
        valid = graph.node("And", valid, total)
    if not task.cell_task.binary:  # one bad score spoils the other classes' too
        marks = graph.node("Cast", valid, to=TensorProto.DOUBLE)
        valid = graph.between(graph.across("Add", Value(graph, marks, width)), width, width)
    safe = Value(graph, graph.node("Where", valid, rows, (low + high) / 2), width)
    answer = graph.node("Where", valid, formulas.probabilities(export, safe).held, np.nan)
    answer = graph.node("Squeeze", answer, [1]) if task.binary else answer

    def tensor(name: str, kind: int, *widths: int) -> Any:
        return helper.make_tensor_value_info(name, kind, ["N", *widths])

    widths = () if task.binary else (width,)
    segments = [tensor(name, TensorProto.STRING) for name in export.segment_columns]
    features = [tensor(name, TensorProto.DOUBLE) for name in export.feature_columns]
    opsets = [helper.make_opsetid("", graph.opset), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    model = helper.make_model(
        helper.make_graph(
            [*graph.nodes, helper.make_node("Identity", [answer], [_OUTPUT])],
            export.model_id or "calibrator",
            [tensor(_INPUT, TensorProto.DOUBLE, *widths), *segments, *features],
            [tensor(_OUTPUT, TensorProto.DOUBLE, *widths)],
            graph.constants,
        ),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="calibrant",
        model_version=export.version or 0,
        doc_string=f"Fitted on data {export.data_sha256}",
    )
    return bytes(model.SerializeToString())


class _Graph(Algebra):
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self._trimmed: dict[str, str] = {}
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def node(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add an operator, and return its output's name. Each input is a name or a constant."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        output = f"calibrant/node/{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def between(self, value: Value, low: float, high: float) -> str:
        above = self.node("GreaterOrEqual", value.held, float(low))
        return self.node("And", above, self.node("LessOrEqual", value.held, float(high)))

    def apply(self, operation: Operation, *operands: Operand) -> Value:
        inputs = [o.held if isinstance(o, Value) else np.asarray(o, float) for o in operands]
        width = max(o.width for o in operands if isinstance(o, Value))
        return Value(self, self.node(operation, *inputs), width)

    def across(self, operation: Literal["Add", "Max"], value: Value) -> Value:
        if operation == "Add":
            return Value(self, self.node("ReduceSum", value.held, [1]), 1)
        if self.opset < 18:  # later ones take the axes as an input
            return Value(self, self.node("ReduceMax", value.held, axes=[1]), 1)
        return Value(self, self.node("ReduceMax", value.held, [1]), 1)

    def if_below(self, value: Value, limit: float, then: float, otherwise: Value) -> Value:
        is_below = self.node("Less", value.held, float(limit))
        return Value(self, self.node("Where", is_below, float(then), otherwise.held), 1)

    def matvec(self, matrix: Floats, value: Value) -> Value:
        return Value(self, self.node("MatMul", value.held, matrix.T), value.width)

    def column(self, value: Value, index: int) -> Value:
        return Value(self, self.node("Gather", value.held, [index], axis=1), 1)

    def join(self, columns: Sequence[Value]) -> Value:
        return Value(self, self.node("Concat", *(c.held for c in columns), axis=1), len(columns))

    def interpolate(self, knots: KnotMap, value: Value) -> Value:
        """Add the nodes that evaluate a knot map, by an unrolled binary search."""
        edges, strides = knots.search_plan()
        table = self._constant(edges)
        place = self._constant(0)
        for stride in strides:
            further = self.node("Add", place, stride)
            below = self.node("Less", value.held, self.node("Gather", table, further))
            place = self.node("Where", below, place, further)
        origin, slope, base = (Value(self, self.node("Gather", p, place), 1) for p in knots.lines)
        return (value - origin) * slope + base

    def look_up(self, effect: Effect, table: Floats) -> Value:
        """Add the nodes that pick each prediction's row of ``table`` by its segment."""
        # Each column's last place is for the values that it has not seen.
        sizes = [len(values) for values in effect.values.values()]
        place = self._constant(0)
        padded = np.pad(table.reshape(*sizes, -1), [(0, 1)] * len(sizes) + [(0, 0)])
        for name, values in effect.values.items():
            known = effect.vocabularies[name]
            # Formats 1 and 2 may keep a padded spelling apart.
            exactly = self._encoded(name, {text: k for k, text in enumerate(values)}, len(values))
            alike = self._encoded(self._trim(name), _spelled_out(known), len(values))
            code = self.node("Where", self.node("Less", exactly, len(values)), exactly, alike)
            place = self.node("Add", self.node("Mul", place, len(values) + 1), code)
        rows = padded.reshape(-1, table.shape[1])
        return Value(self, self.node("Gather", rows, place), table.shape[1])

    def feature(self, name: str) -> tuple[Value, Value]:
        """Return a feature input with 0 for a null, and 1 or 0 for whether it is known."""
        column = self.node("Unsqueeze", name, [1])
        is_null = self.node("IsNaN", column)
        parts = self.node("Where", is_null, 0.0, column), self.node("Where", is_null, 0.0, 1.0)
        return Value(self, parts[0], 1), Value(self, parts[1], 1)

    def _encoded(self, texts: str, places: dict[str, int], default: int) -> str:
        """Add a node that maps each text to its index in ``places``, or to ``default``."""
        return self.node(
            "LabelEncoder",
            texts,
            domain="ai.onnx.ml",
            keys_strings=list(places),
            values_int64s=list(places.values()),
            default_int64=default,
        )

    def _trim(self, column: str) -> str:
        """Add the nodes that strip whitespace from a text input.

        ONNX has no trim. Text is split at each kind of padding, and its only word is kept.
        """
        if column in self._trimmed:
            return self._trimmed[column]
        # The leading space leaves a piece to pick even where every text is empty.
        texts = self.node("StringConcat", np.array(" ", object), column)
        for delimiter in _USUAL_PADDING:
            pieces = self._split(texts, delimiter=delimiter)
            is_word = self.node("RegexFullMatch", pieces, pattern=r"(?s).*[^\s\pZ].*")
            marks = self.node("Cast", is_word, to=TensorProto.INT64)
            word = self.node("GatherElements", pieces, self.node("ArgMax", marks, axis=1), axis=1)
            is_alone = self.node("Equal", self.node("ReduceSum", marks, [1], keepdims=0), 1)
            texts = self.node("Where", is_alone, self.node("Squeeze", word, [1]), texts)
        # This strips the spaces. Blank text leaves no piece, and stays as it came.
        stripped = self._split(texts, maxsplit=0)
        choices = self.node("Concat", stripped, self.node("Unsqueeze", column, [1]), axis=1)
        self._trimmed[column] = self.node("Gather", choices, 0, axis=1)
        return self._trimmed[column]

    def _split(self, texts: str, **attributes: Any) -> str:
        pieces = self.node("StringSplit", texts, **attributes)
        self.nodes[-1].output.append(f"{pieces}/count")
        return pieces

    def _constant(self, values: ArrayLike) -> str:
        name = f"calibrant/constant/{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name


def _spelled_out(known: Vocabulary) -> dict[str, int]:
    """Map each usual spelling of a value to its index, since ONNX cannot normalize text."""
    forms = [form for value in known.values for form in spellings(value)]
    forms += [form.replace(" ", "\u00a0") for form in forms]
    return {form: known.place(form) for form in forms}
