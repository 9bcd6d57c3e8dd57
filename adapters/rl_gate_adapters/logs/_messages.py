"""The few protobuf fields that are read from trackers' files, declared here so that no tracker need be installed."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from rl_gate_tape.errors import DamagedFile

# Each message's fields, as "type name number". A type that ends in * repeats. Text is read as bytes, since a name
# that is not UTF-8 is no reason to lose its values.
Schema = Mapping[str, tuple[str, ...]]

_TENSORBOARD: Schema = {
    "Event": ("double wall_time 1", "int64 step 2", "Summary summary 5", "SessionLog session_log 7"),
    "SessionLog": ("int32 status 1",),
    "Summary": ("Value* value 1",),
    "Value": ("bytes tag 1", "float simple_value 2", "Tensor tensor 8", "Metadata metadata 9"),
    "Metadata": ("Plugin plugin_data 1",),
    "Plugin": ("bytes plugin_name 1",),
    "Tensor": (
        "int32 dtype 1",
        "Shape tensor_shape 2",
        "bytes tensor_content 4",
        "float* float_val 5",
        "double* double_val 6",
        "int32* int_val 7",
        "int64* int64_val 10",
        "bool* bool_val 11",
        "int32* half_val 13",
    ),
    "Shape": ("Dimension* dim 2",),
    "Dimension": ("int64 size 1",),
}
_WANDB: Schema = {
    "Record": ("History history 2", "Metric metric 12", "Run run 17", "Exit exit 18"),
    "History": ("Item* item 1", "Step step 2"),
    "Item": ("bytes key 1", "bytes* nested_key 2", "bytes value_json 16"),
    "Step": ("int64 num 1",),
    "Metric": ("bytes name 1", "bytes glob_name 2", "bytes step_metric 4"),
    "Run": ("bytes run_id 1", "bytes display_name 8"),
    "Exit": ("int32 exit_code 1",),
}


@cache
def event_parser() -> Callable[[bytes], Any]:
    return _parser(_TENSORBOARD, "Event", "a TensorBoard event")


@cache
def record_parser() -> Callable[[bytes], Any]:
    return _parser(_WANDB, "Record", "a W&B record")


def _parser(schema: Schema, root: str, described: str) -> Callable[[bytes], Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name=f"{root}.proto")
    for message_name, fields in schema.items():
        declared = file.message_type.add(name=message_name)
        for kind, name, number in map(str.split, fields):
            label = kinds.LABEL_REPEATED if kind.endswith("*") else kinds.LABEL_OPTIONAL
            field = declared.field.add(name=name, number=int(number), label=label)
            if (kind := kind.removesuffix("*")) in schema:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()  # The default pool may hold the tracker's own messages.
    pool.Add(file)
    from_bytes = message_factory.GetMessageClass(pool.FindMessageTypeByName(root)).FromString

    def parse(record: bytes) -> Any:
        try:
            return from_bytes(record)
        except message.DecodeError:
            cause = f"a record is not {described}; nothing after it was read"
            raise DamagedFile(cause, "Check that the tracker wrote this file, and copy it again.") from None

    return parse
