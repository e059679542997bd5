"""The tree ensembles of ai.onnx.ml, read from their attributes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from onnx_assay.core.dtypes import FLOAT32, INT64, STRING, Data
from onnx_assay.core.primitives import (
    concat,
    constant,
    convert,
    integers_in,
    numbers,
    pad,
    require,
    slice_axis,
)
from onnx_assay.core.tensor import Tensor
from onnx_assay.operators.operands import chosen, flat, require_broadcast, require_rank
from onnx_assay.operators.registry import operator
from onnx_assay.operators.rules.ml_features import ML, as_rows, one_list
from onnx_assay.operators.rules.ml_forest import BRANCH_MODES, LEAF, MEMBER, Forest, aggregated
from onnx_assay.operators.rules.ml_linear import best_label, transformed


def _integers(items: Sequence[int]) -> Data:
    return np.array(items, np.int64)


def _reals(items: Sequence[float], tensor: Tensor | None) -> Tensor:
    require(not items or tensor is None, "an attribute and its _as_tensor cannot both be set")
    return constant(items, FLOAT32) if tensor is None else flat(tensor)


def _require_one_length(*lists: Any) -> None:
    lengths = [len(items) for items in lists]
    require(len({*lengths}) == 1, f"parallel attributes must have one length, and have {lengths}")


def _numbered_trees(
    x: Tensor,
    votes: tuple[Sequence[int], Sequence[int], Sequence[int], Tensor],
    count: int,
    how: str,
    *,
    nodes_treeids: Sequence[int] = (),
    nodes_nodeids: Sequence[int] = (),
    nodes_modes: Sequence[str] = (),
    nodes_featureids: Sequence[int] = (),
    nodes_values: Sequence[float] = (),
    nodes_values_as_tensor: Tensor | None = None,
    nodes_truenodeids: Sequence[int] = (),
    nodes_falsenodeids: Sequence[int] = (),
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Sequence[float] = (),  # These two are hints for speed.
    nodes_hitrates_as_tensor: Tensor | None = None,
) -> Tensor:
    """The scores of the older operators, whose nodes and votes name a tree and a node in it."""
    splits, size = _reals(nodes_values, nodes_values_as_tensor), len(nodes_modes)
    missing = nodes_missing_value_tracks_true or [0] * size
    links = nodes_truenodeids, nodes_falsenodeids
    _require_one_length(
        nodes_modes,
        nodes_treeids,
        nodes_nodeids,
        nodes_featureids,
        missing,
        *links,
        range(splits.shape[0]),
    )
    _require_one_length(*votes[:3])
    require(size > 0, "it needs at least one tree")
    codes = {f"BRANCH_{name}": code for code, name in enumerate(BRANCH_MODES[:MEMBER])} | {
        "LEAF": LEAF
    }
    used = {mode: chosen("nodes_modes", mode, codes) for mode in sorted(set(nodes_modes))}
    modes, trees = _integers([used[mode] for mode in nodes_modes]), _integers(nodes_treeids)
    keys = (trees << 32) + _integers(nodes_nodeids)
    order, leaf = np.argsort(keys), modes == LEAF

    def located(wanted: Data) -> Data:
        found: Data = order[np.minimum(np.searchsorted(keys[order], wanted), size - 1)]
        require(
            bool((keys[found] == wanted).all()), "a branch or a vote names a node that is missing"
        )
        return found

    if_true, if_false = (
        located(np.where(leaf, keys, (trees << 32) + _integers(ids))) for ids in links
    )
    roots = np.sort(np.unique(trees, return_index=True)[1])
    features = np.where(leaf, 0, nodes_featureids)
    forest = Forest(roots, modes, features, splits, if_true, if_false, _integers(missing))
    voters = located((_integers(votes[0]) << 32) + _integers(votes[1]))
    leaves = forest.leaves(as_rows(x))
    return aggregated(leaves, (size, count), voters, _integers(votes[2]), votes[3], how)


def _based(scores: Tensor, base: Tensor) -> Tensor:
    if base.shape[0] == 0:
        return scores
    require_broadcast(base, "base_values", scores.shape)
    return scores + convert(base, scores.dtype)


@operator("TreeEnsembleRegressor", domain=ML, also=_numbered_trees, defines_specials=True)
def tree_regressor(
    x: Tensor,
    *,
    aggregate_function: str,
    post_transform: str,
    n_targets: int = 1,
    target_treeids: Sequence[int] = (),
    target_nodeids: Sequence[int] = (),
    target_ids: Sequence[int] = (),
    target_weights: Sequence[float] = (),
    target_weights_as_tensor: Tensor | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Tensor | None = None,
    **nodes: Any,
) -> Tensor:
    weights = _reals(target_weights, target_weights_as_tensor)
    votes = target_treeids, target_nodeids, target_ids, weights
    scores = _numbered_trees(x, votes, n_targets, aggregate_function, **nodes)
    scores = _based(scores, _reals(base_values, base_values_as_tensor))
    return transformed(convert(scores, FLOAT32), post_transform)


@operator("TreeEnsembleClassifier", domain=ML, also=_numbered_trees, defines_specials=True)
def tree_classifier(
    x: Tensor,
    *,
    post_transform: str,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    class_treeids: Sequence[int] = (),
    class_nodeids: Sequence[int] = (),
    class_ids: Sequence[int] = (),
    class_weights: Sequence[float] = (),
    class_weights_as_tensor: Tensor | None = None,
    base_values: Sequence[float] = (),
    base_values_as_tensor: Tensor | None = None,
    **nodes: Any,
) -> tuple[Tensor, Tensor]:
    labels = one_list("classlabels_*", (classlabels_int64s, INT64), (classlabels_strings, STRING))
    count, weights = int(labels.shape[0]), _reals(class_weights, class_weights_as_tensor)
    scores = _numbered_trees(
        x, (class_treeids, class_nodeids, class_ids, weights), count, "SUM", **nodes
    )
    scores = convert(_based(scores, _reals(base_values, base_values_as_tensor)), FLOAT32)
    if count == 2 and len({*class_ids}) == 1:
        # Converters store only the second class of two: as a probability, or else as a margin.
        second = slice_axis(scores, 1, class_ids[0], 1)
        is_probability = post_transform == "NONE" and bool((numbers(weights) >= 0).all())
        scores = concat([1 - second if is_probability else -second, second], 1)
    return best_label(labels, scores), transformed(scores, post_transform)


def _sets(values: Tensor | None, count: int) -> Data:
    items = np.empty(0) if values is None else numbers(values).ravel()
    ends = np.flatnonzero(np.isnan(items))
    require(
        len(ends) in (count, count - 1) and values is not None,
        f"membership_values must hold {count} sets",
    )
    sets = np.split(items, ends + 1)[:count]
    width = max(map(len, sets))
    return np.array([np.pad(row, (0, width - len(row)), constant_values=np.nan) for row in sets])


@operator("TreeEnsemble", domain=ML, defines_specials=True)
def tree_ensemble(
    x: Tensor,
    *,
    aggregate_function: int,
    post_transform: int,
    tree_roots: Sequence[int],
    nodes_modes: Tensor,
    nodes_featureids: Sequence[int],
    nodes_splits: Tensor,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Tensor,
    n_targets: int = 1,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    membership_values: Tensor | None = None,
    nodes_hitrates: Tensor | None = None,  # A hint for speed.
) -> Tensor:
    how = chosen(
        "aggregate_function", aggregate_function, dict(enumerate(("AVERAGE", "SUM", "MIN", "MAX")))
    )
    transforms = dict(enumerate(("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")))
    require_rank(x, "the input", 2)
    modes, splits = _integers(integers_in(nodes_modes)), flat(nodes_splits)
    inner, outer = len(modes), len(leaf_targetids)
    missing = nodes_missing_value_tracks_true or [0] * inner
    sides = (nodes_truenodeids, nodes_trueleafs), (nodes_falsenodeids, nodes_falseleafs)
    _require_one_length(
        modes, nodes_featureids, missing, *sides[0], *sides[1], range(splits.shape[0])
    )
    require(all((modes >= 0) & (modes <= MEMBER)), f"nodes_modes must lie in [0, {MEMBER}]")
    leaves = np.arange(inner, inner + outer)

    def linked(ids: Sequence[int], to_leaf: Sequence[int] | int) -> Data:
        valid = (_integers(ids) >= 0) & (ids < np.where(to_leaf, outer, inner))
        require(bool(valid.all()), "a root or a branch names a node that is missing")
        return _integers(ids) + np.where(to_leaf, inner, 0)

    count = int((modes == MEMBER).sum())
    forest = Forest(
        linked(tree_roots, 0),
        np.pad(modes, (0, outer), constant_values=LEAF),
        np.pad(nodes_featureids, (0, outer)),
        pad(splits, 0, [0], [outer]),
        np.append(linked(*sides[0]), leaves),
        np.append(linked(*sides[1]), leaves),
        np.pad(missing, (0, outer)),
        _sets(membership_values, count) if count else None,
    )
    shape, targets = (inner + outer, n_targets), _integers(leaf_targetids)
    scores = aggregated(forest.leaves(x), shape, leaves, targets, flat(leaf_weights), how)
    return transformed(
        convert(scores, x.dtype), chosen("post_transform", post_transform, transforms)
    )
