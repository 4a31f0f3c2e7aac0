"""The part of `odd_calls` for the array operators."""

from opwire_kernels.families import operators
from opwire_kernels.tensors import ALL_DTYPES, FLOAT32, INT32, INT64, MAX_RANK, spec


def array_call(draw, name):
    shape = tuple(draw.lengths(draw.randint(1, MAX_RANK - 1)))
    rank, axis = len(shape), draw.randrange(len(shape))
    some_axes = tuple(draw.sample(range(rank), draw.randint(1, rank)))

    def tensor(lengths):
        return spec(tuple(lengths), draw.choice((FLOAT32, draw.choice(ALL_DTYPES))))

    def smaller():
        return [draw.choice((n, n, 1)) for n in shape]

    def with_axis(*lengths):
        return (*shape[:axis], *lengths, *shape[axis + 1 :])

    x, index_dtype = tensor(shape), draw.choice((INT32, INT64))
    match name:
        case "reshape":
            return {"x": x, "shape": -1}
        case "broadcast_to":
            return {"x": tensor(smaller()), "shape": shape}
        case "permute_dims":
            return {"x": x, "axes": tuple(draw.sample(range(rank), rank))}
        case "getitem":
            steps = draw.choices((1, 1, -1, 2, -3), k=rank)
            return {"x": x, "key": tuple(slice(None, None, step) for step in steps)}
        case "concat" | "stack":
            count = draw.choice((2, 3, 1024))
            part = with_axis(max(1, shape[axis] // count))
            return {"arrays": [tensor(part) for _ in range(count)], "axis": axis}
        case "take" | "take_along_axis":
            indices = spec(shape[axis] if name == "take" else shape, index_dtype)
            x = tensor(with_axis(draw.choice((2, shape[axis]))))
            return {"x": x, "indices": indices, "axis": axis}
        case "one_hot":
            return {"index": spec(with_axis(), index_dtype), "classes": shape[axis], "axis": axis}
        case "top_k":
            return {"x": x, "k": draw.choice((1, 5, shape[axis] // 2, shape[axis])), "axis": axis}
        case "flip" | "sum" | "mean" | "max" | "min":
            return {"x": x, "axis": some_axes}
        case "argmax" | "argmin" | "softmax" | "log_softmax":
            return {"x": x, "axis": axis}
    first, *others = operators()[name].inputs
    return {first: x, **{other: tensor(smaller()) for other in others}}
