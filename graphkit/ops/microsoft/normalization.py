"""Layer normalisations that are fused with the sum before them: a residual, or embeddings."""

from __future__ import annotations

import functools
from collections.abc import Collection

from graphkit.errors import GraphError
from graphkit.ops.microsoft.quantization import dequantized
from graphkit.ops.schema import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support.bodies import BYTES, FLOATS, INT, Value, count_to, plus
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import best_known
from graphkit.ops.unofficial.normalization import statistic_shape, statistics
from graphkit.types import FLOAT32, INT32, DType, TensorType

_PER_FEATURE = "one value for each index of the last axis"
_EPSILON = {"epsilon": 1e-12}


def _infer_skip(call: Call) -> list[Inferred]:
    data = call.tensor(0)
    call.check_stretches(1, data.shape)
    for index in range(2, len(call.inputs)):
        call.check_shape(index, (data.shape or (None,))[-1:], _PER_FEATURE)
    statistic = TensorType(FLOAT32, statistic_shape(data.shape, -1))
    return [data, statistic, statistic, data]


def _with_extras(
    y: Value, total: Value, epsilon: float, omitted: Collection[int], centred: bool
) -> tuple[Value, ...]:
    if 1 in omitted and 2 in omitted:  # as in every layer of a decoder
        return y, y, y, total
    found = statistics(total, -1, epsilon, centred=centred)
    return y, *(statistic.cast(FLOAT32) for statistic in found), total


def _skip_layer_norm(
    x: Value, skip: Value, gamma: Value, beta: Value = None, bias: Value = None, *,
    epsilon: float, num_outputs: int, omitted_outputs: Collection[int],
) -> Value:  # fmt: skip
    total = plus(x, bias, skip)
    y = total.layer_norm(gamma, beta, epsilon=epsilon)
    return y if num_outputs == 1 else _with_extras(y, total, epsilon, omitted_outputs, True)


def _skip_rms_norm(
    x: Value, skip: Value, gamma: Value, bias: Value = None, *,
    epsilon: float, num_outputs: int, omitted_outputs: Collection[int],
) -> Value:  # fmt: skip
    total = plus(x, bias, skip)
    y = total.rms_norm(gamma, epsilon=epsilon)
    return y if num_outputs == 1 else _with_extras(y, total, epsilon, omitted_outputs, False)


_define_skip = functools.partial(
    define, domain=MICROSOFT_DOMAIN, rule=_infer_skip, types={"T": FLOATS}, attrs=_EPSILON,
    axes="*#,*#->*#",
    outputs={"output": "T", "mean?": "float", "inv_std_var?": "float", "input_skip_bias_sum?": "T"},
)  # fmt: skip
_define_skip(
    "SkipLayerNormalization", body=_skip_layer_norm,
    inputs={"input": "T", "skip": "T", "gamma": "T", "beta?": "T", "bias?": "T"},
)  # fmt: skip
_define_skip(
    "SkipSimplifiedLayerNormalization", body=_skip_rms_norm,
    inputs={"input": "T", "skip": "T", "gamma": "T", "bias?": "T"},
)  # fmt: skip


def _infer_embedding(call: Call, dtype: DType | None = None) -> list[Inferred]:
    tokens = call.ranked_shape(0, 2, "[batch,sequence]")
    if (call.input(1) is None) != (call.input(4) is None):
        raise GraphError("segment_ids and segment_embedding go together.")
    for index in (1, 7):
        call.check_shape(index, tokens, "one value for each token")
    width = best_known(call.ranked_shape(2, 2, "[words,width]")[1], call.ranked_shape(5, 1)[0])
    for index in (2, 3, 4):
        call.check_shape(index, (None, width), "the tables have one width")
    for index in (5, 6):
        call.check_shape(index, (width,), _PER_FEATURE)
    result = TensorType(dtype or call.tensor(2).dtype, (*tokens, width))
    return [result, TensorType(INT32, tokens[:1]), result]


def _lengths(ids: Value, mask: Value) -> Value:
    """How many tokens of each sequence the mask keeps. Without one, ONNX Runtime gives 0."""
    return (ids * 0 if mask is None else mask.equal(1).cast(INT32)).sum(1)


def _embed(
    ids: Value, segment_ids: Value, words: Value, positions: Value, segments: Value,
    gamma: Value, beta: Value, mask: Value = None, position_ids: Value = None, *,
    epsilon: float, mask_index_type: int = 1,
) -> tuple[Value, ...]:  # fmt: skip
    total = plus(
        words.gather(ids),
        positions.gather(count_to(ids.dim(1)) if position_ids is None else position_ids),
        None if segments is None else segments.gather(segment_ids),
    )
    return total.layer_norm(gamma, beta, epsilon=epsilon), _lengths(ids, mask), total


define(
    "EmbedLayerNormalization", domain=MICROSOFT_DOMAIN, rule=_infer_embedding, body=_embed,
    axes="bs,bs,#,#,#,#,#,bs,Bs->bs#,b,bs#",
    inputs={
        "input_ids": "int32", "segment_ids?": "int32", "word_embedding": "T",
        "position_embedding": "T", "segment_embedding?": "T", "gamma": "T", "beta": "T",
        "mask?": "int32", "position_ids?": "int32",
    },
    outputs={"output": "T", "mask_index?": "int32", "embedding_sum?": "T"},
    types={"T": ("float16", "float")}, attrs={**_EPSILON, "mask_index_type": INT},
)  # fmt: skip


def _embed_quantized(ids: Value, segment_ids: Value, *inputs: Value, epsilon: float) -> Value:
    tables, mask, scales, zero_points = inputs[:5], inputs[5], inputs[6:11], inputs[11:]
    if segment_ids is not None and (scales[2] is None or zero_points[2] is None):
        raise GraphError("segment_embedding needs its scale and its zero point.")

    def widened(table: int, rows: Value = None) -> Value:
        narrow = tables[table] if rows is None else tables[table].gather(rows)
        return dequantized(narrow, scales[table], zero_points[table])

    segments = None if segment_ids is None else widened(2, segment_ids)
    total = plus(widened(0, ids), widened(1, count_to(ids.dim(1))), segments)
    return total.layer_norm(widened(3), widened(4), epsilon=epsilon), _lengths(ids, mask)


define(
    "QEmbedLayerNormalization", domain=MICROSOFT_DOMAIN, body=_embed_quantized,
    rule=functools.partial(_infer_embedding, dtype=FLOAT32), axes="bs,bs,#,#,#,#,#,bs->bs#,b",
    inputs={
        "input_ids": "int32", "segment_ids?": "int32", "word_embedding_quant": "T",
        "position_embedding_quant": "T", "segment_embedding?": "T", "gamma_quant": "T",
        "beta_quant": "T", "mask?": "int32",
        "word_embedding_scale": "float", "position_embedding_scale": "float",
        "segment_embedding_scale?": "float", "gamma_scale": "float", "beta_scale": "float",
        "word_embedding_zero_point": "T", "position_embedding_zero_point": "T",
        "segment_embedding_zero_point?": "T", "gamma_zero_point": "T", "beta_zero_point": "T",
    },
    outputs={"layernorm_out": "float", "mask_index_out": "int32"},
    types={"T": BYTES}, attrs=_EPSILON,
)  # fmt: skip
