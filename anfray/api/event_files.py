"""TensorBoard's event files, written by tensorboardX. Importing it is slow, so only the first summary does."""

from __future__ import annotations

import contextlib
import io
import os
import time
from types import SimpleNamespace
from typing import Any

from PIL import Image
from tensorboardX import record_writer
from tensorboardX.proto import event_pb2, summary_pb2, tensor_pb2, types_pb2

_TENSORBOARD_NAMES = {"float16": "half", "float32": "float", "float64": "double"}
_UNNAMED_DTYPES = {"uint32": 22, "uint64": 23}  # TensorBoard has these, and tensorboardX has no names for them.
_CLASS_OF_TENSORS = b"\x20\x02"  # `data_class: DATA_CLASS_TENSOR`, a field that tensorboardX has no name for.

# tensorboardX would empty a file that it opens. This scheme makes it append.
record_writer.register_writer_factory("append", SimpleNamespace(open=lambda path: open(path.partition(":")[2], "ab")))  # noqa: SIM115


class EventFile:
    """A file of this process's own. It is open only while a record is added, so nothing waits to be flushed."""

    def __init__(self, directory: str) -> None:
        name = f"events.out.tfevents.{int(time.time())}.anfray.{os.getpid()}.{os.urandom(4).hex()}"
        self._path = os.path.join(directory, name)

    def append(self, tag: str, step: int, content: dict[str, Any]) -> None:
        """`content` has the fields of a `Summary.Value`."""
        events = [event_pb2.Event(wall_time=time.time(), step=step, summary={"value": [{"tag": tag, **content}]})]
        if not os.path.exists(self._path):
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            events.insert(0, event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2"))
        with contextlib.closing(record_writer.RecordWriter(f"append:{self._path}")) as writer:
            for event in events:
                writer.write(event.SerializeToString())


def image(pixels: Any) -> dict[str, Any]:
    """`pixels` is uint8, of shape (height, width, channels)."""
    (height, width, channels), png = pixels.shape, io.BytesIO()
    Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(png, "PNG")
    return {"image": {"height": height, "width": width, "colorspace": channels, "encoded_image_string": png.getvalue()}}


def tensor(array: Any) -> dict[str, Any]:
    name = _TENSORBOARD_NAMES.get(array.dtype.name, array.dtype.name)
    dtype = _UNNAMED_DTYPES.get(name) or types_pb2.DataType.Value(f"DT_{name.upper()}")
    elements = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    shape = {"dim": [{"size": dim} for dim in array.shape]}
    # TensorBoard's data server keeps only values that name a plugin and a class of data.
    metadata = summary_pb2.SummaryMetadata(plugin_data={"plugin_name": "tensor"})
    metadata.MergeFromString(_CLASS_OF_TENSORS)
    return {
        "tensor": tensor_pb2.TensorProto(dtype=dtype, tensor_shape=shape, tensor_content=elements),
        "metadata": metadata,
    }
