"""What is known of torch's operations by their names."""

from collections.abc import Callable

from graphlift.compat import names


def _named(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARITHMETIC = _named("add sub mul truediv floordiv mod pow matmul lshift rshift and or xor")
"""Python's binary operators."""

READ_METADATA = _named(
    """is_contiguous is_floating_point is_complex is_signed is_same_size is_inference element_size numel
    nelement get_device result_type promote_types can_cast is_conj is_neg dim_order"""
)
READ_DATA = _named(
    """item tolist numpy equal allclose is_nonzero apply_ map_ map2_ __bool__ __int__ __float__ __index__
    __complex__ __array__ __repr__ __format__ __contains__ __dlpack__ __deepcopy__ __reduce_ex__"""
)
USE_STATE = _named(
    """backward register_post_accumulate_grad_hook detach_ set_ as_strided_ share_memory_
    is_shared storage untyped_storage data_ptr storage_offset is_set_to pin_memory is_pinned record_stream
    from_numpy frombuffer from_file from_dlpack rename_ _is_view"""
)
"""These work on a tensor's memory or its place in autograd."""
PYTHON_METHODS = _named(
    """norm split unflatten stft istft __reversed__ __rsub__ __rdiv__ __rtruediv__ __pow__ __ipow__ __rpow__
    __rmod__ __floordiv__ __rfloordiv__ __rlshift__ __rrshift__ __rmatmul__"""
)
"""Methods of `Tensor` that are written in Python, and are one operation each."""
READ_TYPES = _named("tensor as_tensor asarray new_tensor new")
"""These tell more from the type of an argument than other operations do."""
MAKE_FROM_NUMBERS = _named("tensor as_tensor asarray new_tensor")
"""The values of the numbers that these are given matter only to the data of the result."""
FILL = _named("full full_like new_full scalar_tensor fill_ masked_fill masked_fill_")
"""These, and the ones above, raise for a number that their result's type cannot hold."""
TAKE_ANY_SCALAR = MAKE_FROM_NUMBERS | _named(
    """add sub mul truediv div iadd isub imul itruediv and_ or_ xor eq ne lt le gt ge setitem where
    masked_fill masked_fill_ fill_ full full_like new_full scalar_tensor"""
)
"""The same holds for the floats and bools that these are given."""
FUSED_UPDATES = _named("_fused_adam_ _fused_adamw_ _fused_sgd_ _fused_adagrad_")
"""Each is a step of an optimizer in one kernel, which takes floats of any value."""
UPDATES = FUSED_UPDATES | _named("_amp_foreach_non_finite_check_and_unscale_")
"""They change some of their operands in place, and give nothing. Torch lacks shape rules for some."""
COUNT_MASK = _named("getitem __getitem__ nonzero argwhere where")
"""Given one mask, these make one size up, which is the number of its true elements."""
DEPEND_ON_STRIDES = _named("contiguous to ravel flatten")
"""Whether these copy depends on strides, which a backend may choose otherwise."""
REACH_OUTSIDE = _named("as_strided as_strided_copy as_strided_scatter")
RESIZE = _named("resize_ resize_as_")
RECURRENT = _named("lstm gru rnn_tanh rnn_relu")
OVERWRITE = _named("copy_ setitem __setitem__ index_copy_ fill_ zero_ masked_fill_ index_fill_")
"""In-place operations that do not read what they replace."""

WELL_PREDICTED = _named(
    """add sub mul truediv div neg pow rsqrt sqrt exp tanh sigmoid relu gelu silu cos sin softmax log_softmax
    iadd isub imul add_ mul_ mean sum linear matmul bmm addmm layer_norm batch_norm group_norm embedding
    dropout conv1d conv2d conv3d clone contiguous cat lerp_ addcmul_ addcdiv_ zeros_like _foreach_norm
    _foreach_add_ _foreach_mul_ _foreach_div_ _foreach_lerp_ _foreach_addcmul_ _foreach_addcdiv_"""
)
"""On contiguous floats of one dtype, torch's shape rules tell all that these kernels do."""

_ATTENTION = ("scaled_dot_product_attention", "multi_head_attention_forward")
SETTINGS_BY_OP: dict[str, tuple[Callable[[], object], ...]] = {
    **dict.fromkeys(_ATTENTION, names.ATTENTION_FLAGS),
    **{f"conv{kind}{rank}d": names.KERNEL_FLAGS for kind in ("", "_transpose") for rank in (1, 2, 3)},
    **dict.fromkeys(("convolution", "batch_norm", "lstm", "gru"), names.KERNEL_FLAGS),
}
"""Flags that choose an op's kernel, and so the strides of its result."""
ATTEND = frozenset({*_ATTENTION, "_native_multi_head_attention", "_transformer_encoder_layer_fwd"})
USE_CUDNN = (
    (SETTINGS_BY_OP.keys() - ATTEND) | RECURRENT | _named("instance_norm grid_sample affine_grid ctc_loss")
)
HEED_FLAGS = ATTEND | USE_CUDNN
DEVICE_MOVES = _named("to cuda type")
"""These, like any op with a `device`, may take "cuda" to mean the current device."""

# The rest are the starts of the names of ATen's operators.
INDEXES = ("index", "embedding", "_embedding", "gather", "scatter", "take", "put", "nll_loss")
"""They fail on an index that is out of range. On CUDA that is an assertion, after which nothing runs."""
CHECK_DATA = (
    *("binary_cross_entropy", "multi_margin", "multilabel", "_ctc", "max_unpool", "searchsorted"),
    *("multinomial", "bernoulli", "poisson", "_assert", "_linalg_check", "cholesky", "repeat_interleave"),
    *("_linalg_svd", "_linalg_eig", "linalg_eig", "linalg_pinv", "linalg_lstsq", "histc", "histogram"),
    *("masked_scatter",),
)
DIVISIONS = ("div", "floor_divide", "remainder", "fmod")
