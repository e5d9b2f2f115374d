"""What the shared numerics need from a framework."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar

Array: TypeAlias = Any
Map: TypeAlias = Callable[[Array], Array]
AdjointSolve: TypeAlias = Callable[[Map, Array, bool], Array]
"""`solve(product, rhs, transposed)`: `product` applies the Jacobian or, if `transposed`, its transpose."""

T = TypeVar("T")
TF32_EPSILON = 2.0**-10


Replay: TypeAlias = Callable[..., Map]
"""Takes all of a function's arguments, and specializes it to all but the last."""


class Backend(Protocol):
    """Solvers hold states as `(rows, n)` arrays of `xp`, and one number per row in arrays of `control`.

    Under JAX both are `jax.numpy`. Under torch `control` is NumPy: the loop has to read those numbers on
    the host anyway, and there they cost a fraction of a tensor operation.
    """

    @property
    def xp(self) -> Any: ...

    @property
    def control(self) -> Any: ...

    @property
    def is_eager(self) -> bool:
        """Whether operations run one by one from Python, so that shapes may follow from values."""

    def is_array(self, value: object) -> bool: ...

    def tree_flatten(self, tree: Any, like: Any = None) -> tuple[list[Any], Callable[[list[Any]], Any]]:
        """The leaves of a nested value, without its Nones, and a function that nests other leaves alike.

        Given `like`, the leaves come in its order, and any other nesting raises `ValueError`.
        """

    def rounding_unit(self, like: Array, evaluate: Callable[[], Any] | None = None) -> float:
        """The machine epsilon of a user's function on `like`, under autocast and matrix precision settings.

        Ask outside `detached`, and keep the answer for the backward pass, when the settings may differ.
        `evaluate` calls the function, for a backend that must see which operations it uses.
        """

    def user_function(self, function: Map, example: Array) -> Map:
        """A user's map of arrays like `example`, made one and the same function throughout a solve.

        Call this once, outside `detached`. What the map caches keeps its gradient, it runs under the caller's
        autocast, and it may write to its argument or return a buffer that it uses again.
        """

    def as_called(self, function: Callable[..., T]) -> Callable[..., T]:
        """A user's function of any arguments, kept in the present gradient mode inside `detached`."""

    def is_half(self, array: Array) -> bool:
        """Whether it is float16 or bfloat16."""

    def undo_autocast(self, array: Array, like: Array) -> Array:
        """`array` in the dtype of `like`, if autocast gave it another."""

    def constant(self, values: Any, like: Array) -> Array:
        """`values` with the dtype and device of `like`; an array keeps its derivatives."""

    def zeros(self, shape: tuple[int, ...], like: Array) -> Array: ...

    def eye(self, rows: int, columns: int, like: Array) -> Array: ...

    def to_control(self, array: Array) -> Array: ...

    def from_control(self, values: Array, like: Array) -> Array:
        """Control values on the device of `like`, in their own dtype."""

    def along_rows(
        self, sums: Sequence[Array] = (), maxima: Sequence[Array] = (), squares: Sequence[Array] = ()
    ) -> tuple[Array, ...]:
        """Control values from `(rows, n)` arrays, in one pass: summed `squares`, `sums`, then `maxima`."""

    def across_rows(self, sums: Sequence[Array] = (), maxima: Sequence[Array] = ()) -> tuple[Array, ...]:
        """One number from each array of control values, in one pass."""

    def any_row(self, mask: Array) -> Array: ...

    def solve_definite(self, matrices: Array, rhs: Array) -> Array:
        """For control values: a small positive definite matrix and a vector in each row."""

    def select(self, mask: Array, chosen: Array, otherwise: Array) -> Array:
        """Choose along the first axis by a control mask."""

    def while_loop(self, condition: Callable[[T], Array], body: Callable[[T], T], state: T) -> T: ...

    def repeat(self, count: Array, body: Callable[[T], T], state: T) -> T:
        """Differentiable if `count` is a Python integer."""

    def cond(self, predicate: Array, if_true: Callable[[], T], if_false: Callable[[], T]) -> T: ...

    def scan(self, body: Callable[[T, Any], tuple[T, Any]], carry: T, inputs: Any) -> tuple[T, Any]:
        """`inputs` and each output are flat tuples of arrays."""

    def checkpoint(self, function: Callable[..., T]) -> Callable[..., T]:
        """`function`, which reverse mode runs again and keeps nothing of, where that is safe.

        An eager backend keeps the graph of its first call, so that a short loop pays nothing.
        """

    def accumulate(
        self,
        runs: Callable[[T], Array],
        take: Callable[[T], tuple[T, Any]],
        give: Callable[[Array, Any], tuple[Array, Array]],
        control: T,
        state: Array,
        total: Array,
        count: int,
    ) -> tuple[T, Array]:
        """The last `control` and `total` of a loop that ends within `count` turns:

            while runs(control):
                control, record = take(control)
                state, part = give(state, record)
                total += part

        Only `give` has derivatives. Reverse mode keeps each turn's `control` and `state`, and takes it again.
        """

    def store(self, buffer: Array, slot: Array, value: Array) -> Array:
        """`buffer` with `value` at `slot` of its first axis; the old buffer must not be used again."""

    def project(self, basis: Array, vector: Array, used: Array) -> Array:
        """Inner products `(slots, rows)` with the first `used` slots of a `(slots, rows, n)` basis."""

    def combine(self, basis: Array, weights: Array) -> Array:
        """The sum of a basis's slots under weights from `project`."""

    def mix(self, weights: Array, stages: Array) -> Array:
        """`weights @ stages` for `(batch, stages, n)` values and a small matrix, or one for each of the n."""

    def per_matrix(self, function: Callable[..., T], matrices: Array, *others: Array) -> T:
        """Call a batched LAPACK routine safely."""

    def lu_factor(self, matrices: Array) -> tuple[Array, Array]: ...

    def lu_solve(self, factors: tuple[Array, Array], rhs: Array) -> Array:
        """Singular factors give non-finite values, not an error."""

    def inverse(self, matrix: Array) -> Array:
        """Not finite for a singular matrix."""

    def segment_sum(self, values: Array, segments: Array, count: int) -> Array: ...

    def softplus(self, array: Array) -> Array: ...

    def stop_gradient(self, array: Array) -> Array: ...

    def vmap(self, function: Callable[..., Any]) -> Callable[..., Any]: ...

    def linearize(
        self, function: Callable[..., Array], *primals: Array
    ) -> tuple[Array, Callable[..., Array]]:
        """The value and a reusable, differentiable Jacobian-vector product; a tangent of None is zero."""

    def vjp(self, function: Map, primal: Array) -> tuple[Array, Map]:
        """The value and a reusable, differentiable vector-Jacobian product."""

    def pushforward(
        self, function: Callable[..., Array], primals: Sequence[Array], tangents: Sequence[Array]
    ) -> Array:
        """One Jacobian-vector product, or zero if `function` has a reverse mode that cannot give one."""

    def closure(
        self, function: Callable[..., Array], *examples: Array
    ) -> tuple[Callable[..., Array], list[Array]]:
        """`function` with the captured arrays that can have derivatives as a first argument, and those."""

    def differentiated(self, arrays: Sequence[Array]) -> list[Array]:
        """A control flag for each: whether a derivative in it is being taken; `False` if none can be."""

    def specialize(self, function: Map, example: Array) -> Map:
        """Prepare `function` for many calls. Not differentiable."""

    def replay(self, function: Callable[..., Array], *examples: Array) -> Replay:
        """Prepare `function` for many calls at each of many leading arguments. Not differentiable."""

    def detached(self, compute: Callable[[], T]) -> T:
        """Run `compute` out of sight of differentiation and of autocast."""

    def implicit(
        self,
        function: Map,
        solution: Array,
        solve: AdjointSolve,
        *,
        fixed_point: bool,
        inspect: Callable[[Array], None] | None = None,
    ) -> Array:
        """Give a fixed point or a root of `function` its derivatives, at every order.

        With J the Jacobian of `function`, `solve` inverts I - J for a fixed point and -J for a root.
        Where the derivatives come from a new call of `function`, as on torch, `inspect` is given its value.
        """

    def linear_solve(
        self, operator: Map, rhs: Array, solve: Callable[[Array], tuple[Array, T]], adjoint: AdjointSolve
    ) -> tuple[Array, T]:
        """`solve(rhs)`, the x with `operator(x) = rhs` and a report, with the derivatives of that root."""

    def guard(self, value: Array, failed: Array, fail: Callable[..., None], *evidence: Array) -> Array:
        """Return `value`, or if `failed` call `fail`, which raises, with `evidence` as NumPy arrays."""

    def notify(self, listener: Callable[..., None], *evidence: Array) -> None:
        """Call `listener` with `evidence` as NumPy arrays."""
