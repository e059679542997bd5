"""The encoders and scalers of ai.onnx.ml."""

import math
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from onnx_assay.core.dtypes import FLOAT32, FLOAT64, INT64, STRING, DType
from onnx_assay.core.primitives import (
    Question,
    absolute,
    argsort,
    concat,
    constant,
    convert,
    equal,
    flip,
    full,
    iota,
    is_nan,
    numbers,
    reduce_max,
    reduce_sum,
    require,
    reshape,
    scatter,
    second_answer,
    select,
    take,
    unsqueeze,
)
from onnx_assay.core.tensor import Table, Tensor, TensorList
from onnx_assay.operators.meanings import Carried, Index, Meaning
from onnx_assay.operators.operands import (
    chosen,
    flat,
    handled,
    number,
    part,
    require_broadcast,
    require_least_rank,
    require_rank,
    require_shape,
    size_in,
)
from onnx_assay.operators.registry import Call, operator
from onnx_assay.operators.rules.casting import converted
from onnx_assay.operators.rules.gathering import bounded
from onnx_assay.operators.rules.reductions import euclidean_norm, summed
from onnx_assay.operators.rules.slicing import blank, pad_or_crop

ML = "ai.onnx.ml"

_KEYS = Meaning(compared_with=("keys_floats", "keys_int64s", "keys_strings", "keys_tensor"))
_CATEGORIES = Meaning(compared_with=("cats_int64s", "cats_strings"))
_WORDS = Meaning(compared_with=("int64_vocabulary", "string_vocabulary"))

_REPEATED_KEY = Question(
    "which of two equal keys counts in CategoryMapper, and in LabelEncoder before version 4",
    "the last",
    "the first",
)
_SIGNED_ZERO = Question(
    "whether -0 matches the key 0 in version 2 of LabelEncoder",
    "it does, as an equal number",
    "it does not, as the bits differ",
)


def one_list(name: str, *choices: tuple[Any, DType]) -> Tensor:
    """The one attribute that is set, among several that hold a list in different types."""
    given = [
        flat(items) if isinstance(items, Tensor) else constant(items, dtype)
        for items, dtype in choices
        if isinstance(items, Tensor) or items
    ]
    require(len(given) == 1, f"exactly one of the attributes {name} must be set")
    return given[0]


def _positions(x: Tensor, keys: Tensor) -> Tensor:
    """Where each element last occurs among the keys, or the number of keys. NaN matches NaN."""
    require(x.dtype is keys.dtype, f"the input is {x.dtype}, and the keys are {keys.dtype}")
    count = int(keys.shape[0])
    if x.dtype is STRING or (x.dtype.is_integer and count > 64):
        table = {key: index for index, key in enumerate(numbers(keys).tolist())}
        found = [table.get(item, count) for item in numbers(x).ravel().tolist()]
        return reshape(constant(found, INT64), x.shape)
    column = unsqueeze(x, -1)
    hits = equal(column, keys)
    hits = hits | (is_nan(column) & is_nan(keys)) if x.dtype.is_float else hits
    last = reduce_max(select(hits, iota(count), -1), [-1])
    return select(last < 0, count, last)


def _mapped(x: Tensor, keys: Tensor, values: Tensor, default: Tensor) -> Tensor:
    require_shape(values, "the values", *keys.shape)
    return take(concat([values, reshape(default, [1])], 0), _positions(x, keys), 0)


def _in_order_of_rank(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """For a text that does not say which of two equal keys wins. The last one does here."""
    listed = numbers(keys).tolist()
    if second_answer(_REPEATED_KEY, len(set(listed)) < len(listed)):
        return flip(keys, 0), flip(values, 0)
    return keys, values


@operator("LabelEncoder", since=2, domain=ML, defines_specials=True)
def encode_labels(
    x: Annotated[Tensor, _KEYS],
    *,
    default_float: float,
    default_int64: int,
    default_string: str,
    default_tensor: Tensor | None = None,
    keys_floats: Sequence[float] = (),
    keys_int64s: Sequence[int] = (),
    keys_strings: Sequence[str] = (),
    keys_tensor: Tensor | None = None,
    values_floats: Sequence[float] = (),
    values_int64s: Sequence[int] = (),
    values_strings: Sequence[str] = (),
    values_tensor: Tensor | None = None,
    call: Call,
) -> Tensor:
    types = FLOAT32, INT64, STRING, FLOAT64
    keys = one_list(
        "keys_*", *zip((keys_floats, keys_int64s, keys_strings, keys_tensor), types, strict=True)
    )
    values = one_list(
        "values_*",
        *zip((values_floats, values_int64s, values_strings, values_tensor), types, strict=True),
    )
    dtype = values.dtype
    plain = (
        default_string if dtype is STRING else default_float if dtype.is_float else default_int64
    )
    default = constant(plain, dtype) if default_tensor is None else default_tensor
    if call.version >= 4:
        return _mapped(x, keys, values, default)
    y = _mapped(x, *_in_order_of_rank(keys, values), default)
    signs = {math.copysign(1, key) for key in keys_floats if key == 0}
    if second_answer(_SIGNED_ZERO, len(signs) == 1):
        return select(equal(1 / x, -signs.pop() * math.inf), default, y)
    return y


@operator("CategoryMapper", domain=ML)
def map_categories(
    x: Annotated[Tensor, _CATEGORIES],
    *,
    default_int64: int,
    default_string: str,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
) -> Tensor:
    integers, texts = constant(cats_int64s, INT64), constant(cats_strings, STRING)
    if x.dtype is STRING:
        return _mapped(x, *_in_order_of_rank(texts, integers), constant(default_int64, INT64))
    return _mapped(x, *_in_order_of_rank(integers, texts), constant(default_string, STRING))


@operator("LabelEncoder", domain=ML)
def encode_classes(
    x: Annotated[Tensor, Meaning(compared_with=("classes_strings",))],
    *,
    default_int64: int,
    default_string: str,
    classes_strings: Sequence[str] = (),
) -> Tensor:
    return map_categories(
        x,
        default_int64=default_int64,
        default_string=default_string,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
    )


@operator("OneHotEncoder", domain=ML)
def encode_one_hot(
    x: Annotated[Tensor, _CATEGORIES, Meaning(only_listed=lambda node: not node.get("zeros", 1))],
    *,
    zeros: int,
    cats_int64s: Sequence[int] = (),
    cats_strings: Sequence[str] = (),
) -> Tensor:
    keys = one_list("cats_*", (cats_int64s, INT64), (cats_strings, STRING))
    found = _positions(x if x.dtype is STRING else convert(x, INT64), keys)
    if not zeros:
        unknown = reduce_sum(convert(equal(found, number(keys.shape[0])), INT64), range(x.rank))
        require(size_in(unknown, "a count") == 0, "with zeros=0, each input must be a category")
    return convert(equal(unsqueeze(found, -1), iota(keys.shape[0])), FLOAT32)


@operator("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Carried, indices: Index) -> Tensor:
    require_least_rank(x, "the input", 1)
    y = take(x, bounded(flat(indices), x.shape[-1] - 1), -1)
    return unsqueeze(y, 0) if x.rank == 1 else y  # Every runtime makes a vector a row.


@operator("Binarizer", domain=ML)
def binarise(
    x: Annotated[Tensor, Meaning(compared_with=("threshold",))], *, threshold: float
) -> Tensor:
    return convert((x if x.dtype.is_float else convert(x, FLOAT64)) > threshold, x.dtype)


def _by_feature(items: Sequence[float], name: str, x: Tensor) -> Tensor:
    vector = constant(items if len(items) != 1 else items[0], x.dtype)
    require_broadcast(vector, name, x.shape)
    return vector


@operator("Imputer", domain=ML)
def impute(
    x: Annotated[Tensor, Meaning(compared_with=("replaced_value_float", "replaced_value_int64"))],
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
) -> Tensor:
    require(
        not (imputed_value_floats and imputed_value_int64s), "it cannot have both imputed_value_*"
    )
    real = x.dtype.is_float
    old = replaced_value_float if real else replaced_value_int64
    new = imputed_value_floats if real else imputed_value_int64s
    missing = is_nan(x) if math.isnan(old) else equal(x, old)
    return select(missing, _by_feature(new, "the imputed values", x), x)


def as_real(x: Tensor) -> Tensor:
    return x if x.dtype is FLOAT64 else convert(x, FLOAT32)


def as_rows(x: Tensor) -> Tensor:
    """[samples, features]. A vector is one sample."""
    require_rank(x, "the input", 1, 2)
    return x if x.rank == 2 else unsqueeze(x, 0)


@operator("Scaler", domain=ML)
def scale_features(
    x: Tensor, *, offset: Sequence[float] = (), scale: Sequence[float] = ()
) -> Tensor:
    require(len(offset or scale) == len(scale or offset), "offset and scale must have one length")
    x, offset, scale = as_real(x), offset or (0,), scale or (1,)
    return convert((x - _by_feature(offset, "offset", x)) * _by_feature(scale, "scale", x), FLOAT32)


@operator("Normalizer", domain=ML)
def normalise_rows(x: Tensor, *, norm: str) -> Tensor:
    require_rank(x, "the input", 1, 2)
    x = convert(x, FLOAT32)
    norms: dict[str, Callable[[], Tensor]] = {
        "MAX": lambda: reduce_max(x, [-1], keepdims=True),
        "L1": lambda: summed(absolute(x), [-1]),
        "L2": lambda: euclidean_norm(x, [-1]),
    }
    divisor = chosen("norm", norm, norms)()
    return x / select(equal(divisor, 0), 1, divisor)


@operator("FeatureVectorizer", domain=ML)
def join_features(*inputs: Tensor, inputdimensions: Sequence[int] = ()) -> Tensor:
    count = len(inputs)
    require(len(inputdimensions) == count, f"inputdimensions must hold {count} sizes")
    rows = [as_rows(convert(x, FLOAT32)) for x in inputs]
    sized = zip(rows, inputdimensions, strict=True)
    return concat([pad_or_crop(x, [0, 0], [0, size - x.shape[1]]) for x, size in sized], 1)


@operator("DictVectorizer", domain=ML)
def vectorise(
    table: Annotated[Table, _WORDS],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> Tensor:
    words = one_list("*_vocabulary", (int64_vocabulary, INT64), (string_vocabulary, STRING))
    values = flat(table.values)
    return unsqueeze(_mapped(words, table.keys, values, blank(values.dtype)), 0)


@operator("CastMap", domain=ML)
def map_to_tensor(table: Table, *, cast_to: str, map_form: str, max_map: int) -> Tensor:
    dtype = chosen(
        "cast_to", cast_to, {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}
    )
    handled("map_form", map_form, "DENSE", "SPARSE")
    values = converted(flat(table.values), dtype)
    if map_form == "DENSE":
        return unsqueeze(take(values, argsort(table.keys, 0), 0), 0)
    empty = full([max_map], "0" if dtype is STRING else 0, dtype)
    return unsqueeze(scatter(empty, bounded(table.keys, max_map - 1), values), 0)


@operator("ZipMap", domain=ML)
def zip_map(
    x: Tensor, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> TensorList:
    labels = one_list("classlabels_*", (classlabels_int64s, INT64), (classlabels_strings, STRING))
    rows = as_rows(x)
    require_shape(rows, "the input", rows.shape[0], *labels.shape)
    return TensorList(tuple(Table(labels, part(rows, 0, i)) for i in range(rows.shape[0])), None)
