"""Recurrent ops, Fourier transforms, resizing and sampling."""

import numpy as np
from defining import Operand, constant, property_of
from hypothesis import assume
from rewriting import evaluate

COORDINATE_MODES = """
    half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_crop_and_resize
""".split()
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@property_of("recurrent_as_forward", "recurrent_unrolled", "recurrent_as_loop")
def test_recurrent(t):
    kind, (length, batch, depth, width) = t.choose(*GATES), t.integers(4, 1, 3)
    direction = t.choose("bidirectional", "reverse", "forward")
    stays = t.rule.name == "recurrent-as-forward"
    assume(not stays or direction != "forward")
    ways, rows, is_lstm = 2 if direction == "bidirectional" else 1, GATES[kind] * width, kind == "LSTM"
    data = t.numbers([length, batch, depth])
    operands = [t.sized(data, 1) if t.rule.name == "recurrent-unrolled" else t.sized(data, 0, 1)]
    operands += [t.either(t.numbers([ways, rows, size])) for size in (depth, width)]
    operands += [t.maybe(t.numbers([ways, 2 * rows])), t.maybe(t.between(1, length, [batch], np.int32))]
    operands.append(t.maybe(t.numbers([ways, batch, width])))
    attributes = {"direction": direction, "hidden_size": width, "clip": t.maybe(0.7)}
    if is_lstm:
        operands += [t.maybe(t.numbers([ways, batch, width])), t.maybe(t.numbers([ways, 3 * width]))]
        attributes["input_forget"] = t.flag()
    if kind == "GRU":
        attributes["linear_before_reset"] = t.flag()
    if t.flag():
        count = ways * {"RNN": 1, "GRU": 2, "LSTM": 3}[kind]
        attributes["activations"] = [t.choose("HardSigmoid", "ScaledTanh", "Affine") for _ in range(count)]
        attributes["activation_alpha"] = t.random.uniform(0.1, 0.5, count).tolist()
        attributes["activation_beta"] = t.random.uniform(0.1, 0.5, count).tolist()
    t.check(kind, *operands, outputs=2 + is_lstm, stays=stays, **attributes)


@property_of("recurrent_as_forward", "recurrent_unrolled")
def test_recurrent_with_the_batch_first(t):
    kind, (length, batch, depth, width) = t.choose(*GATES), t.integers(4, 1, 3)
    weights = [t.numbers([1, GATES[kind] * width, size]) for size in (depth, width)]
    data = t.numbers([batch, length, depth])
    t.check(kind, data, *weights, outputs=2, layout=1, hidden_size=width, stays=True, reference=evaluate)


@property_of("recurrent_with_sized_states")
def test_recurrent_with_states_of_unknown_sizes(t):
    kind, (length, batch, depth, width) = t.choose(*GATES), t.integers(4, 1, 3)
    weights = [t.numbers([1, GATES[kind] * width, size]) for size in (depth, width)]
    states = [Operand(t.numbers([1, batch, width]), dynamic_axes=(1, 2)) for _ in range(1 + (kind == "LSTM"))]
    data = t.sized(t.numbers([length, batch, depth]), 0, 1)
    t.check(kind, data, *weights, None, None, *states, outputs=2, hidden_size=width, stays=True)


@property_of("dft_as_matmul")
def test_dft(t):
    shape, parts = t.integers(t.integer(2, 3), 2, 6), t.integer(1, 2)
    axis, inverse = t.integer(1, len(shape) - 1), t.flag()
    onesided = t.flag() if parts == 1 + inverse else 0
    data, length = t.sized(t.numbers([*shape, parts]), 0), t.maybe(constant(t.integer(2, 8)))
    options = {"inverse": inverse, "onesided": onesided}
    if inverse and onesided:
        options["reference"] = evaluate  # ONNX Runtime does not cut off the bins beyond the length
    if t.flag():
        t.check("DFT", data, length, axis=axis, opset=17, **options)
    else:
        t.check("DFT", data, length, constant(axis - len(shape) - 1), opset=20, **options)


@property_of("stft_as_matmul", "stft_as_conv")
def test_stft(t):
    is_conv = t.rule.name == "stft-as-conv"
    length, step, parts = t.integer(2, 9), t.integer(1, 4), 1 if is_conv else t.integer(1, 2)
    data, window = (
        t.sized(t.numbers([2, t.integer(9, 20), parts]), 0, 1),
        t.maybe(t.either(t.numbers([length]))),
    )
    operand = constant if is_conv else t.either
    operands = data, operand(step), window, constant(length)
    t.check("STFT", *operands, onesided=t.flag() if parts == 1 else 0)


@property_of("resize_as_gather")
def test_resize(t):
    shape, mode = [1, 2, *t.integers(2, 5, 7)], t.choose("nearest", "linear", "cubic")
    coordinates = t.choose(*COORDINATE_MODES)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": coordinates,
        "axes": t.choose([2, 3], [3, 2]),
    }
    region = scales = sizes = None
    if coordinates == "tf_crop_and_resize":
        region, attributes["extrapolation_value"] = t.either([0.13, -0.21, 0.87, 1.17], np.float32), 7.0
    if mode == "nearest":
        attributes["nearest_mode"] = t.choose("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    elif region is None:
        attributes["antialias"] = t.flag()
    if mode == "cubic":
        attributes |= {"exclude_outside": t.flag(), "cubic_coeff_a": t.choose(-0.5, -0.75)}
    operand = t.either
    if t.flag():
        operand = constant if coordinates in ("align_corners", "tf_crop_and_resize") else operand
        scales = operand([t.choose(0.5, 0.6, 1.5, 2, 3) for _ in range(2)], np.float32)
    else:
        # ONNX Runtime skips an axis that keeps its size, even where its scale is not 1.
        sizes = operand(t.choose(t.integers(2, 2, 3), t.integers(2, 9, 13)))
        attributes["keep_aspect_ratio_policy"] = t.choose("stretch", "not_larger", "not_smaller")
    data = t.numbers(shape)
    t.check("Resize", t.sized(data), region, scales, sizes, **attributes)


@property_of("grid_sample_as_gather")
def test_grid_sample(t):
    rank = t.integer(2, 3)
    mode = t.choose("linear", "nearest", "cubic") if rank == 2 else t.choose("linear", "nearest")
    images, points = t.numbers([2, 2, *t.integers(rank, 2, 4)]), t.numbers([2, *t.shape(rank, rank), rank])
    attributes = {"mode": mode, "padding_mode": t.choose("zeros", "border", "reflection")}
    t.check("GridSample", t.sized(images), t.sized(points, 0, 1), align_corners=t.flag(), **attributes)


@property_of("grid_sample_in_int32")
def test_grid_sample_with_short_positions(t):
    images, points = t.numbers([2, 2, *t.integers(2, 2, 4)]), t.numbers([2, 3, 3, 2]) * t.choose(1, 9)
    attributes = {"mode": t.choose("linear", "nearest", "cubic"), "padding_mode": t.choose("zeros", "border")}
    t.check("GridSample", images, t.sized(points, 1), align_corners=t.flag(), **attributes)


@property_of("roi_align_as_gather")
def test_roi_align(t):
    corners = t.random.uniform(-2, 6, [3, 2])
    boxes = np.hstack([corners, corners + t.random.uniform(0.2, 6, [3, 2])]).astype(np.float32)
    attributes = {
        "coordinate_transformation_mode": t.choose("half_pixel", "output_half_pixel"),
        "output_height": t.integer(1, 3),
        "output_width": t.integer(1, 3),
        "sampling_ratio": t.integer(0, 2),
        "spatial_scale": t.choose(1.0, 0.5),
    }
    images = t.sized(t.numbers([2, 2, 6, 7]))
    t.check("RoiAlign", images, t.sized(boxes, 0), t.sized(t.between(0, 1, [3])), **attributes)
