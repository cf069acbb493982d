"""The pass and the layer of an operation of TensorFlow or JAX, from the name that it was given."""

import functools
import re

from expt.trace import Origin

_BACKWARD = re.compile(r"transpose\(|(^|/)(gradient_tape|gradients(_\d+)?)/")
_UPDATE = re.compile(
    r"(^|/)(adam|adamw|adamax|adagrad|adadelta|adafactor|nadam|sgd|rmsprop|ftrl|lamb|lion|muon"
    r"|\w*optimizer)(_\d+)?/|(^|/)(AssignSubVariableOp|ResourceApply)",
    re.IGNORECASE,
)
_COMPILED_CALL = re.compile(r"\b(p?jit|pmap|shard_map)\([^()]*\)")
_TRANSFORMATION = re.compile(r"\w+\(|\)")
_NO_LAYER = re.compile(
    r"(gradient_tape|gradients|(Stateful)?PartitionedCall|while|body|cond|branch_\d+_fun|then|else"
    r"|closed_call|checkpoint|rematted_computation|shard_map|.*->.*|)(_\d+)?"
)
_OPERATIONS_SCOPE = re.compile(
    r"(MatMul|matmul|BiasAdd|einsum|Tensordot|convolution|Conv\dD|\w*Softmax\w*|add|sub|mul|truediv"
    r"|pow|moments|batchnorm)(_\d+)?"
)
_REWRITTEN = re.compile(r"(Arithmetic|Layout)Optimizer/|ConstantFolding/")


def is_backward(scope: str) -> bool:
    return bool(_BACKWARD.search(scope))


@functools.cache
def origin(scope: str, line: str, follows_backward: bool = False) -> Origin:
    """Return the origin of an operation such as `gradient_tape/net/dense/MatMul/MatMul_1` or
    `jit(step)/transpose(jvp(Net))/Dense_0/dot_general`."""
    scope = _REWRITTEN.sub("", scope)
    if not is_backward(scope) and (follows_backward or _UPDATE.search(scope)):
        return Origin("update", "", line)
    path = _TRANSFORMATION.sub("", _COMPILED_CALL.sub("", scope)).split("/")
    names = [name for name in path[:-1] if not _NO_LAYER.fullmatch(name)]
    while names and (_OPERATIONS_SCOPE.fullmatch(names[-1]) or names[-1] == path[-1]):
        names.pop()
    return Origin("backward" if is_backward(scope) else "forward", "/".join(names), line)


def line_of(scope: str, lines: dict[str, str]) -> str:
    """Return the line of a TensorFlow operation. A gradient's is that of the forward operation."""
    name = re.sub(r"gradient_tape/|(Stateful)?PartitionedCall(_\d+)?/", "", scope)
    while name and name not in lines:
        name = name.rpartition("/")[0]
    return lines[name] if name else ""
