"""A solve on a mesh with explicit axes, where an array's sharding is part of its type.

The solver's arrays are left to the compiler, on automatic axes. The user's functions keep explicit types.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec, reshard, use_abstract_mesh

from silva_bench.backends.base import Array


class CapturesExplicit(Exception):
    """Only what a function captures is explicitly sharded. The one argument is its value's type."""


def _arrays(tree: Any) -> list[Array]:
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array)]


def explicit_mesh(tree: Any) -> AbstractMesh | None:
    meshes = [jax.sharding.get_abstract_mesh(), *(jax.typeof(array).sharding.mesh for array in _arrays(tree))]
    return next((mesh for mesh in meshes if mesh.explicit_axes), None)


class Boundary:
    """Casts between the two kinds of axes. An array is sharded like the last of its shape or length."""

    def __init__(self, mesh: AbstractMesh) -> None:
        self.explicit = mesh
        self.automatic = mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, AxisType.Auto))
        self._specs: dict[tuple[int, ...], PartitionSpec] = {}

    def _cast(self, tree: Any, mesh: AbstractMesh, spec: Callable[[Array], PartitionSpec]) -> Any:
        def cast(leaf: Any) -> Any:
            return reshard(leaf, NamedSharding(mesh, spec(leaf))) if isinstance(leaf, jax.Array) else leaf

        with use_abstract_mesh(mesh):
            return jax.tree.map(cast, tree)

    def _spec(self, array: Array) -> PartitionSpec:
        return self._specs.get(array.shape, self._specs.get(array.shape[:1], PartitionSpec()))

    def learn(self, avals: Iterable[Any]) -> None:
        for aval in avals:
            if any(aval.sharding.spec):
                self._specs[aval.shape[:1]] = PartitionSpec(*aval.sharding.spec[:1])
                self._specs[aval.shape] = aval.sharding.spec

    def to_automatic(self, tree: Any) -> Any:
        self.learn(map(jax.typeof, _arrays(tree)))
        return self._cast(tree, self.automatic, lambda _: PartitionSpec())

    def to_explicit(self, tree: Any) -> Any:
        return self._cast(tree, self.explicit, self._spec)

    def around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            arguments, keywords = self.to_explicit((arguments, keywords))
            with use_abstract_mesh(self.explicit):
                value = function(*arguments, **keywords)
            return self.to_automatic(value)

        return call
