"""The one interface to a program, whatever its format."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from numpy.typing import NDArray

from reducer.core.edits import Edit
from reducer.core.graph import Graph, Value
from reducer.core.repairs import Rewritten, RuleInfo
from reducer.errors import BadInput

Array: TypeAlias = NDArray[Any]
OneKind = TypeVar("OneKind", bound=Edit)

# A constant past this size no longer fits in an issue's text.
HEAVY_BYTES = 1024


class Observe(Protocol):
    """Values from a reference run, as far as they can be had. `brief` asks only for dtypes and shapes."""

    def __call__(self, names: Sequence[str], brief: bool = False) -> Mapping[str, Array]: ...


def observe_nothing(names: Sequence[str], brief: bool = False) -> Mapping[str, Array]:
    return {}


class Measure(NamedTuple):
    """A program's share of the order on cases, most important first."""

    bulk: int  # ops, with two for each heavy constant, so that an op which replaces one is a gain
    dynamic_dims: int
    elements: int
    clutter: int


class ExternalWeight(NamedTuple):
    """A weight that a program names and does not hold."""

    scope: str
    key: str
    bytes: int | None
    read: Callable[[], Array] | None  # None while no archive has it


class Program(ABC):
    """Immutable. What is derived from it is computed when first asked for."""

    filename: str
    listing_name: str  # of the file that holds `text()` in a bundle
    noun: str  # what the format calls an op
    preparing_rules: tuple[str, ...] = ()  # each may let another rule apply, by taking ops out of its way
    inlining_rule: str | None = None  # the one of those that puts each function in the place of its calls
    precomputing_rule: str | None = None  # it stores weights as they are used, which is quick and large
    overflow_remedy: str | None = None  # the rule that keeps the values between some ops in float32

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @property
    @abstractmethod
    def digest(self) -> str:
        """Equal for equal content."""

    @property
    @abstractmethod
    def nodes(self) -> int: ...

    @property
    @abstractmethod
    def bytes(self) -> int: ...

    @property
    @abstractmethod
    def measure(self) -> Measure: ...

    @property
    @abstractmethod
    def names(self) -> frozenset[str]:
        """The names that the program's author chose, which a signature must not depend on."""

    @abstractmethod
    def apply(self, edits: Sequence[Edit], observe: Observe = observe_nothing) -> Program | None:
        """The edited program, or None if the edits leave none."""

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Write `filename`, and any file that it refers to."""

    @abstractmethod
    def text(self) -> str:
        """For people to read; weights are left out."""

    @abstractmethod
    def supports(self, kind: type[Edit]) -> bool: ...

    @abstractmethod
    def simplifications(self, kind: type[OneKind]) -> list[OneKind]:
        """The edits of one kind that only the format can list: which attributes are optional, and so on."""

    @property
    @abstractmethod
    def entry(self) -> str | None:
        """The function to run: the one whose arguments are the graph's inputs."""

    @abstractmethod
    def generate(self, value: Value, sizes: Mapping[str, int], seed: int, wide: bool = False) -> Array:
        """Return numbers for an input that are valid for the ops which read it.

        With `wide`, integers that are data are not kept small.
        """

    @property
    def parameters(self) -> frozenset[str]:
        """The names that a run may be given values for. A format may know them without building `graph`."""
        return frozenset(value.name for value in self.graph.inputs)

    @property
    def files(self) -> list[Path]:
        """The further files that the program was loaded from."""
        return []

    @property
    def external_weights(self) -> Sequence[ExternalWeight]:
        return ()

    @property
    def examples(self) -> Mapping[str, Array]:
        """The inputs that the program's own file holds."""
        return {}

    @property
    def import_script(self) -> str | None:
        """The script that `write` leaves in place of `filename`, where the format's importer fails."""
        return None

    @property
    def rules(self) -> Sequence[RuleInfo]:
        """The format's rewrites, in the order of preference."""
        return ()

    @property
    def repair_rules(self) -> list[RuleInfo]:
        return [rule for rule in self.rules if not rule.is_for_speed]

    @property
    def usual_remedies(self) -> Collection[str]:
        """Those of the `rules` that take from this program something which many tools fail on."""
        return ()

    def rewritten(self, rule: str, ops: Collection[str] | None) -> Rewritten:
        """Return the program with one of its `rules` applied at these ops, or everywhere.

        Raise NotApplicable if that changes nothing.
        """
        raise NotImplementedError

    @property
    def advice(self) -> str | None:
        """How the user makes the rewrites so far in the code that the program came from."""
        return None

    def save(self, path: Path) -> None:
        """Like `write`, under another name."""
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            self.write(Path(folder))
            Path(folder, self.filename).replace(path)

    def extract(self, names: Sequence[str], nearby: bool = False) -> Program | None:
        """Return the part that computes these values as its outputs, or None if the format cannot.

        With `nearby` it starts from the nearest data of known rank, and not from the program's own inputs.
        """
        return None

    @property
    def problem(self) -> str | None:
        """Why the format's own checker refuses this program, if it does."""
        return None

    @property
    def flaws(self) -> frozenset[str]:
        """What is illegal in this program although the checker and a reference may let it pass."""
        return frozenset()

    def required_sizes(self) -> Mapping[str, int]:
        """Return the sizes that some dynamic dims must have, because an op pairs them with a static one."""
        return {}

    @property
    def opset(self) -> int | None:
        return None

    @property
    def newer_opsets(self) -> list[int]:
        """Those that importers are tested at. The rule `opset-N` converts to each."""
        return []

    def upgraded(self, opset: int) -> Program:
        """Return the program at a later opset and otherwise as it is, or raise NotApplicable."""
        raise BadInput("this format has no opset to upgrade; leave out --opset")

    @property
    def random_ops(self) -> list[str]:
        return []

    def constant(self, name: str) -> Array | None:
        return None

    def is_shape_operand(self, name: str) -> bool:
        """Whether an op reads this value as a shape, axes or the like, and not as data."""
        return False

    def remains(self) -> dict[str, str]:
        """Return the kinds of the author's own text that are in the program, each with a few words on it."""
        return {}

    def attributes(self, op: str) -> dict[str, str]:
        """Return each attribute's value in a few characters, or as an empty text."""
        return {}

    def spelling(self, op: str) -> str:
        """Return a text that is equal for two ops which do the same with their operands."""
        return repr((self.graph.ops[op].kind, self.attributes(op)))

    def terms(self, op: str) -> int:
        """Return about how many numbers an op adds up for each element of its result, if it is a product."""
        return 1

    def inexact_attributes(self) -> list[Edit]:
        """Return the edits that take away each op's leave to compute in fewer bits."""
        return []

    def attribute_sizes(self) -> set[int]:
        """Return the sizes that only attributes state, such as a number of heads or groups."""
        return set()

    def written_twice(self, op: str, indices: Array, shape: tuple[int, ...]) -> Array | None:
        """Return a mask of the elements that a scatter op overwrites more than once, given its indices."""
        return None

    @property
    def output_labels(self) -> Sequence[str]:
        """What a reader calls each output."""
        return self.graph.outputs

    @property
    def canonical_names(self) -> Mapping[str, str]:
        """What `Rename` makes of each value's name."""
        return {}
