"""Reads the pickles that `torch.save` writes, as data.

Python's unpickler is not used. Even with an allow-list it allocates what a memo index claims, and
hashes keys of any depth. This interpreter imports and calls nothing that a file names, and never
traverses a value, so nesting and cycles have no cost.
"""

import dataclasses
import pickletools
from typing import Any, BinaryIO

from siamjax.errors import InputError

MAX_STEPS = 1_000_000  # NanoTrack's snapshot, with its optimizer's state, takes 21,000.
MAX_NESTING = 100

# The safetensors name of each storage's element.
_STORAGES = {
    "torch.DoubleStorage": "F64",
    "torch.FloatStorage": "F32",
    "torch.HalfStorage": "F16",
    "torch.BFloat16Storage": "BF16",
    "torch.LongStorage": "I64",
    "torch.IntStorage": "I32",
    "torch.ShortStorage": "I16",
    "torch.CharStorage": "I8",
    "torch.ByteStorage": "U8",
    "torch.BoolStorage": "BOOL",
}
_DICTS = {"collections.OrderedDict", "collections.defaultdict", "collections.Counter"}
_TENSORS = {"torch._utils._rebuild_tensor", "torch._utils._rebuild_tensor_v2"}
_PARAMETER = "torch._utils._rebuild_parameter"
# Metadata classes that training snapshots store with the weights. Each becomes an inert `Name`.
_METADATA_CLASSES = {
    *(
        f"numpy.{core}.{name}"
        for core in ("core", "_core")
        for name in ("multiarray.scalar", "multiarray._reconstruct", "numeric._frombuffer")
    ),
    *(
        f"{module}.{name}"
        for module in ("builtins", "__builtin__")
        for name in ("bytes", "dict", "list", "set")
    ),
    *("numpy.dtype", "numpy.ndarray", "_codecs.encode", "argparse.Namespace"),
    *("torch.Size", "torch.device"),
}
_ALLOWED = {*_STORAGES, *_DICTS, *_TENSORS, _PARAMETER, *_METADATA_CLASSES}

_LITERALS = {
    *("INT", "BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "NONE"),
    *("BINSTRING", "SHORT_BINSTRING", "BINUNICODE", "SHORT_BINUNICODE"),
    *("BINBYTES", "SHORT_BINBYTES", "BYTEARRAY8"),
}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


@dataclasses.dataclass(frozen=True)
class Name:
    """A placeholder for an allowed class or function, and for any metadata that it would create."""

    name: str


@dataclasses.dataclass(frozen=True)
class Storage:
    """The `length` elements stored under `key`; tensors skip the first `start` of them."""

    key: str
    element: str
    length: int
    start: int


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A view of a storage, counted in elements. Its bounds are not yet checked."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def unpickle(stream: BinaryIO) -> tuple[Any, dict[str, Storage]]:
    """Returns the next pickle's value and the storages it references. All keys become strings.

    Raises:
      InputError: for disallowed content; the caller prefixes the message with the file's path.
      ValueError, LookupError, TypeError: for a damaged pickle.
    """
    interpreter = _Interpreter()
    for opcode, argument, _ in pickletools.genops(stream):
        interpreter.step(opcode.name, argument)
    return interpreter.stack.pop(), interpreter.storages


class _Interpreter:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.storages: dict[str, Storage] = {}
        self._outer: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._steps = 0

    def step(self, code: str, argument: Any) -> None:
        self._count_steps(1)
        stack = self.stack
        match code:
            case _ if code in _LITERALS:
                stack.append(argument)
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                index = len(self._memo) if argument is None else argument
                self._memo[_require_count(index, MAX_STEPS)] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                if len(self._outer) == MAX_NESTING:
                    raise InputError(f"is nested too deeply; expected {MAX_NESTING} levels at most")
                self._outer.append(stack)
                self.stack = []
            case "TUPLE":
                self.stack = self._outer.pop()
                self.stack.append(tuple(stack))
            case _ if code in _TUPLES:
                stack.append(tuple(self._pop_values(_TUPLES[code])))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(code == "NEWTRUE")
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append({})
            case "APPEND":
                stack[-2].append(stack.pop())
            case "APPENDS" | "ADDITEMS":
                self.stack = self._outer.pop()
                self.stack[-1].extend(stack)
            case "SETITEM":
                _set_items(stack[-3], self._pop_values(2))
            case "SETITEMS":
                self.stack = self._outer.pop()
                _set_items(self.stack[-1], stack)
            case "GLOBAL":
                stack.append(_resolve_global(*argument.split(" ", 1)))
            case "STACK_GLOBAL":
                stack.append(_resolve_global(*self._pop_values(2)))
            case "REDUCE" | "NEWOBJ":
                stack.append(self._construct(*self._pop_values(2)))
            case "BUILD":  # Attributes, such as a state dict's versions, which no weight needs.
                stack.pop()
            case "BINPERSID":
                stack.append(self._register_storage(*stack.pop()))
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise ValueError(code)

    def _count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise InputError(f"has too long a pickle; expected {MAX_STEPS:,} steps at most")

    def _pop_values(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _construct(self, constructor: Name, arguments: Any) -> Any:
        if constructor.name in _TENSORS:
            storage, offset, shape, strides = arguments[:4]
            if not (isinstance(storage, Storage) and len(shape) == len(strides) <= 8):
                raise ValueError("tensor")
            shape, strides = (tuple(map(_require_count, x)) for x in (shape, strides))
            return Tensor(storage, _require_count(offset), shape, strides)
        if constructor.name == _PARAMETER:
            return arguments[0]
        if constructor.name not in _DICTS:
            return constructor
        result: dict[str, Any] = {}
        if arguments and isinstance(arguments[0], list):  # Python 2 passed the items here.
            self._count_steps(len(arguments[0]))
            _set_items(result, [part for key, value in arguments[0] for part in (key, value)])
        return result

    def _register_storage(
        self, tag: Any, kind: Name, key: Any, device: Any, length: Any, view: Any = None
    ) -> Storage:
        start = 0 if view is None else _require_count(view[1])
        storage = Storage(_require_string(key), _STORAGES[kind.name], _require_count(length), start)
        first = self.storages.setdefault(storage.key, storage)
        if (tag, first.element, first.length) != ("storage", storage.element, storage.length):
            raise ValueError("storage")
        return storage


def _resolve_global(module: Any, name: Any) -> Name:
    qualified_name = f"{_require_string(module)}.{_require_string(name)}"
    if qualified_name not in _ALLOWED:
        raise InputError(
            f"refers to {qualified_name[:80]!r}, which is never run here; "
            "expected a saved state_dict()"
        )
    return Name(qualified_name)


def _set_items(target: dict[str, Any], keys_and_values: list[Any]) -> None:
    pairs = zip(keys_and_values[::2], keys_and_values[1::2], strict=True)
    # Non-string keys belong to metadata, and hashing a nested one can take exponential time.
    for key, value in pairs:
        target[_require_string(key) if isinstance(key, str) else type(key).__name__] = value


def _require_string(value: Any) -> str:
    if not isinstance(value, str) or len(value) > 1000:
        raise ValueError("name")
    return value


def _require_count(value: Any, limit: int = 2**48) -> int:
    if type(value) is not int or not 0 <= value <= limit:
        raise ValueError("count")
    return value
