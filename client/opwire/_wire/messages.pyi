# Generated from protos/ by `make protos`. Do not edit.
from collections.abc import Iterable as _Iterable
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from collections.abc import Mapping as _Mapping
from google.protobuf import any_pb2 as _any_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union
from google.protobuf.descriptor_pool import DescriptorPool as _DescriptorPool

POOL: _DescriptorPool
class Status(_message.Message):
    __slots__ = ("code", "message", "details")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    DETAILS_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    details: _containers.RepeatedCompositeFieldContainer[_any_pb2.Any]
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., details: _Optional[_Iterable[_Union[_any_pb2.Any, _Mapping]]] = ...) -> None: ...

class ErrorInfo(_message.Message):
    __slots__ = ("reason", "domain", "metadata")
    class MetadataEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REASON_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    reason: str
    domain: str
    metadata: _containers.ScalarMap[str, str]
    def __init__(self, reason: _Optional[str] = ..., domain: _Optional[str] = ..., metadata: _Optional[_Mapping[str, str]] = ...) -> None: ...

class HealthCheckRequest(_message.Message):
    __slots__ = ("service",)
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    service: str
    def __init__(self, service: _Optional[str] = ...) -> None: ...

class HealthCheckResponse(_message.Message):
    __slots__ = ("status",)
    class ServingStatus(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        UNKNOWN: _ClassVar[HealthCheckResponse.ServingStatus]
        SERVING: _ClassVar[HealthCheckResponse.ServingStatus]
        NOT_SERVING: _ClassVar[HealthCheckResponse.ServingStatus]
        SERVICE_UNKNOWN: _ClassVar[HealthCheckResponse.ServingStatus]
    UNKNOWN: HealthCheckResponse.ServingStatus
    SERVING: HealthCheckResponse.ServingStatus
    NOT_SERVING: HealthCheckResponse.ServingStatus
    SERVICE_UNKNOWN: HealthCheckResponse.ServingStatus
    STATUS_FIELD_NUMBER: _ClassVar[int]
    status: HealthCheckResponse.ServingStatus
    def __init__(self, status: _Optional[_Union[HealthCheckResponse.ServingStatus, str]] = ...) -> None: ...

class ListCallsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListCallsResponse(_message.Message):
    __slots__ = ("calls", "omitted")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[CallInfo]
    omitted: int
    def __init__(self, calls: _Optional[_Iterable[_Union[CallInfo, _Mapping]]] = ..., omitted: _Optional[int] = ...) -> None: ...

class CallInfo(_message.Message):
    __slots__ = ("call_id", "tenant", "peer", "token", "method", "operator", "state", "seconds", "device_seconds", "memory")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    PEER_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    METHOD_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    tenant: str
    peer: str
    token: str
    method: str
    operator: str
    state: str
    seconds: float
    device_seconds: float
    memory: int
    def __init__(self, call_id: _Optional[str] = ..., tenant: _Optional[str] = ..., peer: _Optional[str] = ..., token: _Optional[str] = ..., method: _Optional[str] = ..., operator: _Optional[str] = ..., state: _Optional[str] = ..., seconds: _Optional[float] = ..., device_seconds: _Optional[float] = ..., memory: _Optional[int] = ...) -> None: ...

class CancelCallRequest(_message.Message):
    __slots__ = ("call_id",)
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    def __init__(self, call_id: _Optional[str] = ...) -> None: ...

class CancelCallResponse(_message.Message):
    __slots__ = ("call", "ended")
    CALL_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    call: CallInfo
    ended: bool
    def __init__(self, call: _Optional[_Union[CallInfo, _Mapping]] = ..., ended: _Optional[bool] = ...) -> None: ...

class ListTenantsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListTenantsResponse(_message.Message):
    __slots__ = ("tenants", "omitted")
    TENANTS_FIELD_NUMBER: _ClassVar[int]
    OMITTED_FIELD_NUMBER: _ClassVar[int]
    tenants: _containers.RepeatedCompositeFieldContainer[TenantInfo]
    omitted: int
    def __init__(self, tenants: _Optional[_Iterable[_Union[TenantInfo, _Mapping]]] = ..., omitted: _Optional[int] = ...) -> None: ...

class TenantInfo(_message.Message):
    __slots__ = ("tenant", "admin", "memory_limit", "memory_used", "stored_tensors", "device_seconds", "running_calls", "waiting_calls", "finished_calls", "tokens")
    TENANT_FIELD_NUMBER: _ClassVar[int]
    ADMIN_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    STORED_TENSORS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_CALLS_FIELD_NUMBER: _ClassVar[int]
    WAITING_CALLS_FIELD_NUMBER: _ClassVar[int]
    FINISHED_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tenant: str
    admin: bool
    memory_limit: int
    memory_used: int
    stored_tensors: int
    device_seconds: float
    running_calls: int
    waiting_calls: int
    finished_calls: int
    tokens: _containers.RepeatedCompositeFieldContainer[TokenInfo]
    def __init__(self, tenant: _Optional[str] = ..., admin: _Optional[bool] = ..., memory_limit: _Optional[int] = ..., memory_used: _Optional[int] = ..., stored_tensors: _Optional[int] = ..., device_seconds: _Optional[float] = ..., running_calls: _Optional[int] = ..., waiting_calls: _Optional[int] = ..., finished_calls: _Optional[int] = ..., tokens: _Optional[_Iterable[_Union[TokenInfo, _Mapping]]] = ...) -> None: ...

class TokenInfo(_message.Message):
    __slots__ = ("token", "idle_seconds")
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    token: str
    idle_seconds: float
    def __init__(self, token: _Optional[str] = ..., idle_seconds: _Optional[float] = ...) -> None: ...

class FreeTensorsRequest(_message.Message):
    __slots__ = ("tenant",)
    TENANT_FIELD_NUMBER: _ClassVar[int]
    tenant: str
    def __init__(self, tenant: _Optional[str] = ...) -> None: ...

class FreeTensorsResponse(_message.Message):
    __slots__ = ("freed_tensors", "freed_bytes", "held_bytes")
    FREED_TENSORS_FIELD_NUMBER: _ClassVar[int]
    FREED_BYTES_FIELD_NUMBER: _ClassVar[int]
    HELD_BYTES_FIELD_NUMBER: _ClassVar[int]
    freed_tensors: int
    freed_bytes: int
    held_bytes: int
    def __init__(self, freed_tensors: _Optional[int] = ..., freed_bytes: _Optional[int] = ..., held_bytes: _Optional[int] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("lengths",)
    LENGTHS_FIELD_NUMBER: _ClassVar[int]
    lengths: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, lengths: _Optional[_Iterable[int]] = ...) -> None: ...

class Axes(_message.Message):
    __slots__ = ("numbers", "all")
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    ALL_FIELD_NUMBER: _ClassVar[int]
    numbers: _containers.RepeatedScalarFieldContainer[int]
    all: bool
    def __init__(self, numbers: _Optional[_Iterable[int]] = ..., all: _Optional[bool] = ...) -> None: ...

class Unary(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Binary(_message.Message):
    __slots__ = ("x1_number", "x2_number")
    X1_NUMBER_FIELD_NUMBER: _ClassVar[int]
    X2_NUMBER_FIELD_NUMBER: _ClassVar[int]
    x1_number: Number
    x2_number: Number
    def __init__(self, x1_number: _Optional[_Union[Number, _Mapping]] = ..., x2_number: _Optional[_Union[Number, _Mapping]] = ...) -> None: ...

class Clip(_message.Message):
    __slots__ = ("min_number", "max_number")
    MIN_NUMBER_FIELD_NUMBER: _ClassVar[int]
    MAX_NUMBER_FIELD_NUMBER: _ClassVar[int]
    min_number: Number
    max_number: Number
    def __init__(self, min_number: _Optional[_Union[Number, _Mapping]] = ..., max_number: _Optional[_Union[Number, _Mapping]] = ...) -> None: ...

class Reduction(_message.Message):
    __slots__ = ("axis", "keepdims")
    AXIS_FIELD_NUMBER: _ClassVar[int]
    KEEPDIMS_FIELD_NUMBER: _ClassVar[int]
    axis: Axes
    keepdims: bool
    def __init__(self, axis: _Optional[_Union[Axes, _Mapping]] = ..., keepdims: _Optional[bool] = ...) -> None: ...

class AlongAxis(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class OverAxes(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: Axes
    def __init__(self, axis: _Optional[_Union[Axes, _Mapping]] = ...) -> None: ...

class ToShape(_message.Message):
    __slots__ = ("shape",)
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    shape: Shape
    def __init__(self, shape: _Optional[_Union[Shape, _Mapping]] = ...) -> None: ...

class PermuteDims(_message.Message):
    __slots__ = ("axes",)
    AXES_FIELD_NUMBER: _ClassVar[int]
    axes: Axes
    def __init__(self, axes: _Optional[_Union[Axes, _Mapping]] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: Axes
    def __init__(self, axis: _Optional[_Union[Axes, _Mapping]] = ...) -> None: ...

class Getitem(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: _containers.RepeatedCompositeFieldContainer[Subscript]
    def __init__(self, key: _Optional[_Iterable[_Union[Subscript, _Mapping]]] = ...) -> None: ...

class Subscript(_message.Message):
    __slots__ = ("position", "range", "ellipsis")
    class Range(_message.Message):
        __slots__ = ("start", "stop", "step")
        START_FIELD_NUMBER: _ClassVar[int]
        STOP_FIELD_NUMBER: _ClassVar[int]
        STEP_FIELD_NUMBER: _ClassVar[int]
        start: int
        stop: int
        step: int
        def __init__(self, start: _Optional[int] = ..., stop: _Optional[int] = ..., step: _Optional[int] = ...) -> None: ...
    POSITION_FIELD_NUMBER: _ClassVar[int]
    RANGE_FIELD_NUMBER: _ClassVar[int]
    ELLIPSIS_FIELD_NUMBER: _ClassVar[int]
    position: int
    range: Subscript.Range
    ellipsis: bool
    def __init__(self, position: _Optional[int] = ..., range: _Optional[_Union[Subscript.Range, _Mapping]] = ..., ellipsis: _Optional[bool] = ...) -> None: ...

class TopK(_message.Message):
    __slots__ = ("k", "axis")
    K_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    k: int
    axis: int
    def __init__(self, k: _Optional[int] = ..., axis: _Optional[int] = ...) -> None: ...

class OneHot(_message.Message):
    __slots__ = ("classes", "axis", "dtype", "ignore")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    AXIS_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    classes: int
    axis: int
    dtype: DataType
    ignore: int
    def __init__(self, classes: _Optional[int] = ..., axis: _Optional[int] = ..., dtype: _Optional[_Union[DataType, str]] = ..., ignore: _Optional[int] = ...) -> None: ...

class ImageFit(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    IMAGE_FIT_UNSPECIFIED: _ClassVar[ImageFit]
    IMAGE_FIT_COVER: _ClassVar[ImageFit]
    IMAGE_FIT_CONTAIN: _ClassVar[ImageFit]
    IMAGE_FIT_STRETCH: _ClassVar[ImageFit]

class ImageFormat(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    IMAGE_FORMAT_UNSPECIFIED: _ClassVar[ImageFormat]
    IMAGE_FORMAT_JPEG: _ClassVar[ImageFormat]
    IMAGE_FORMAT_PNG: _ClassVar[ImageFormat]
    IMAGE_FORMAT_WEBP: _ClassVar[ImageFormat]
IMAGE_FIT_UNSPECIFIED: ImageFit
IMAGE_FIT_COVER: ImageFit
IMAGE_FIT_CONTAIN: ImageFit
IMAGE_FIT_STRETCH: ImageFit
IMAGE_FORMAT_UNSPECIFIED: ImageFormat
IMAGE_FORMAT_JPEG: ImageFormat
IMAGE_FORMAT_PNG: ImageFormat
IMAGE_FORMAT_WEBP: ImageFormat

class DecodeImages(_message.Message):
    __slots__ = ("size", "fit", "mode", "fill", "fill_per_channel", "channels")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    FIT_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    FILL_PER_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    size: Pair
    fit: ImageFit
    mode: ResizeMode
    fill: float
    fill_per_channel: PerChannel
    channels: int
    def __init__(self, size: _Optional[_Union[Pair, _Mapping]] = ..., fit: _Optional[_Union[ImageFit, str]] = ..., mode: _Optional[_Union[ResizeMode, str]] = ..., fill: _Optional[float] = ..., fill_per_channel: _Optional[_Union[PerChannel, _Mapping]] = ..., channels: _Optional[int] = ...) -> None: ...

class ImageSizes(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class EncodeImages(_message.Message):
    __slots__ = ("format", "quality")
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    QUALITY_FIELD_NUMBER: _ClassVar[int]
    format: ImageFormat
    quality: int
    def __init__(self, format: _Optional[_Union[ImageFormat, str]] = ..., quality: _Optional[int] = ...) -> None: ...

class Layout(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    LAYOUT_UNSPECIFIED: _ClassVar[Layout]
    LAYOUT_NCHW: _ClassVar[Layout]
    LAYOUT_NHWC: _ClassVar[Layout]
    LAYOUT_NCHW4: _ClassVar[Layout]
    LAYOUT_NCHW44: _ClassVar[Layout]
    LAYOUT_NCHW88: _ClassVar[Layout]
    LAYOUT_NHWCD4: _ClassVar[Layout]

class PadMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PAD_MODE_UNSPECIFIED: _ClassVar[PadMode]
    PAD_MODE_CONSTANT: _ClassVar[PadMode]
    PAD_MODE_REPLICATE: _ClassVar[PadMode]
    PAD_MODE_REFLECT: _ClassVar[PadMode]
    PAD_MODE_WRAP: _ClassVar[PadMode]
    PAD_MODE_SYMMETRIC: _ClassVar[PadMode]

class ResizeMode(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RESIZE_MODE_UNSPECIFIED: _ClassVar[ResizeMode]
    RESIZE_MODE_NEAREST: _ClassVar[ResizeMode]
    RESIZE_MODE_NEAREST_EXACT: _ClassVar[ResizeMode]
    RESIZE_MODE_LINEAR: _ClassVar[ResizeMode]
    RESIZE_MODE_CUBIC: _ClassVar[ResizeMode]
    RESIZE_MODE_LANCZOS4: _ClassVar[ResizeMode]
    RESIZE_MODE_AREA: _ClassVar[ResizeMode]

class Activation(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACTIVATION_UNSPECIFIED: _ClassVar[Activation]
    ACTIVATION_IDENTITY: _ClassVar[Activation]
    ACTIVATION_RELU: _ClassVar[Activation]
    ACTIVATION_H_SWISH: _ClassVar[Activation]
    ACTIVATION_SIGMOID: _ClassVar[Activation]
    ACTIVATION_SILU: _ClassVar[Activation]
LAYOUT_UNSPECIFIED: Layout
LAYOUT_NCHW: Layout
LAYOUT_NHWC: Layout
LAYOUT_NCHW4: Layout
LAYOUT_NCHW44: Layout
LAYOUT_NCHW88: Layout
LAYOUT_NHWCD4: Layout
PAD_MODE_UNSPECIFIED: PadMode
PAD_MODE_CONSTANT: PadMode
PAD_MODE_REPLICATE: PadMode
PAD_MODE_REFLECT: PadMode
PAD_MODE_WRAP: PadMode
PAD_MODE_SYMMETRIC: PadMode
RESIZE_MODE_UNSPECIFIED: ResizeMode
RESIZE_MODE_NEAREST: ResizeMode
RESIZE_MODE_NEAREST_EXACT: ResizeMode
RESIZE_MODE_LINEAR: ResizeMode
RESIZE_MODE_CUBIC: ResizeMode
RESIZE_MODE_LANCZOS4: ResizeMode
RESIZE_MODE_AREA: ResizeMode
ACTIVATION_UNSPECIFIED: Activation
ACTIVATION_IDENTITY: Activation
ACTIVATION_RELU: Activation
ACTIVATION_H_SWISH: Activation
ACTIVATION_SIGMOID: Activation
ACTIVATION_SILU: Activation

class Pair(_message.Message):
    __slots__ = ("height", "width")
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    height: int
    width: int
    def __init__(self, height: _Optional[int] = ..., width: _Optional[int] = ...) -> None: ...

class PadWidth(_message.Message):
    __slots__ = ("front", "back")
    FRONT_FIELD_NUMBER: _ClassVar[int]
    BACK_FIELD_NUMBER: _ClassVar[int]
    front: int
    back: int
    def __init__(self, front: _Optional[int] = ..., back: _Optional[int] = ...) -> None: ...

class Number(_message.Message):
    __slots__ = ("integer", "real", "long_integer")
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    LONG_INTEGER_FIELD_NUMBER: _ClassVar[int]
    integer: int
    real: float
    long_integer: str
    def __init__(self, integer: _Optional[int] = ..., real: _Optional[float] = ..., long_integer: _Optional[str] = ...) -> None: ...

class PerChannel(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class Pad(_message.Message):
    __slots__ = ("pad_width", "mode", "value")
    PAD_WIDTH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    pad_width: _containers.RepeatedCompositeFieldContainer[PadWidth]
    mode: PadMode
    value: Number
    def __init__(self, pad_width: _Optional[_Iterable[_Union[PadWidth, _Mapping]]] = ..., mode: _Optional[_Union[PadMode, str]] = ..., value: _Optional[_Union[Number, _Mapping]] = ...) -> None: ...

class PadBackward(_message.Message):
    __slots__ = ("pad_width", "mode")
    PAD_WIDTH_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    pad_width: _containers.RepeatedCompositeFieldContainer[PadWidth]
    mode: PadMode
    def __init__(self, pad_width: _Optional[_Iterable[_Union[PadWidth, _Mapping]]] = ..., mode: _Optional[_Union[PadMode, str]] = ...) -> None: ...

class IndexingOneHot(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class IndexingSetOneHot(_message.Message):
    __slots__ = ("axis",)
    AXIS_FIELD_NUMBER: _ClassVar[int]
    axis: int
    def __init__(self, axis: _Optional[int] = ...) -> None: ...

class Resize(_message.Message):
    __slots__ = ("size", "mode", "layout", "align_corners", "antialias")
    SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    size: Pair
    mode: ResizeMode
    layout: Layout
    align_corners: bool
    antialias: bool
    def __init__(self, size: _Optional[_Union[Pair, _Mapping]] = ..., mode: _Optional[_Union[ResizeMode, str]] = ..., layout: _Optional[_Union[Layout, str]] = ..., align_corners: _Optional[bool] = ..., antialias: _Optional[bool] = ...) -> None: ...

class ResizeBackward(_message.Message):
    __slots__ = ("input_size", "mode", "layout", "align_corners", "antialias")
    INPUT_SIZE_FIELD_NUMBER: _ClassVar[int]
    MODE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    ALIGN_CORNERS_FIELD_NUMBER: _ClassVar[int]
    ANTIALIAS_FIELD_NUMBER: _ClassVar[int]
    input_size: Pair
    mode: ResizeMode
    layout: Layout
    align_corners: bool
    antialias: bool
    def __init__(self, input_size: _Optional[_Union[Pair, _Mapping]] = ..., mode: _Optional[_Union[ResizeMode, str]] = ..., layout: _Optional[_Union[Layout, str]] = ..., align_corners: _Optional[bool] = ..., antialias: _Optional[bool] = ...) -> None: ...

class DeformConv2d(_message.Message):
    __slots__ = ("stride", "padding", "dilation", "flip")
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    stride: Pair
    padding: Pair
    dilation: Pair
    flip: bool
    def __init__(self, stride: _Optional[_Union[Pair, _Mapping]] = ..., padding: _Optional[_Union[Pair, _Mapping]] = ..., dilation: _Optional[_Union[Pair, _Mapping]] = ..., flip: _Optional[bool] = ...) -> None: ...

class DeformConv2dBackwardData(_message.Message):
    __slots__ = ("stride", "padding", "dilation", "flip")
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    stride: Pair
    padding: Pair
    dilation: Pair
    flip: bool
    def __init__(self, stride: _Optional[_Union[Pair, _Mapping]] = ..., padding: _Optional[_Union[Pair, _Mapping]] = ..., dilation: _Optional[_Union[Pair, _Mapping]] = ..., flip: _Optional[bool] = ...) -> None: ...

class DeformConv2dBackwardFilter(_message.Message):
    __slots__ = ("stride", "padding", "dilation", "flip", "weight_shape")
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_SHAPE_FIELD_NUMBER: _ClassVar[int]
    stride: Pair
    padding: Pair
    dilation: Pair
    flip: bool
    weight_shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, stride: _Optional[_Union[Pair, _Mapping]] = ..., padding: _Optional[_Union[Pair, _Mapping]] = ..., dilation: _Optional[_Union[Pair, _Mapping]] = ..., flip: _Optional[bool] = ..., weight_shape: _Optional[_Iterable[int]] = ...) -> None: ...

class BatchConvBias(_message.Message):
    __slots__ = ("stride", "padding", "dilation", "flip", "activation", "layout", "x_scale", "weight_scale", "z_scale", "out_scale", "weight_scale_per_channel")
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    X_SCALE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_SCALE_FIELD_NUMBER: _ClassVar[int]
    Z_SCALE_FIELD_NUMBER: _ClassVar[int]
    OUT_SCALE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_SCALE_PER_CHANNEL_FIELD_NUMBER: _ClassVar[int]
    stride: Pair
    padding: Pair
    dilation: Pair
    flip: bool
    activation: Activation
    layout: Layout
    x_scale: float
    weight_scale: float
    z_scale: float
    out_scale: float
    weight_scale_per_channel: PerChannel
    def __init__(self, stride: _Optional[_Union[Pair, _Mapping]] = ..., padding: _Optional[_Union[Pair, _Mapping]] = ..., dilation: _Optional[_Union[Pair, _Mapping]] = ..., flip: _Optional[bool] = ..., activation: _Optional[_Union[Activation, str]] = ..., layout: _Optional[_Union[Layout, str]] = ..., x_scale: _Optional[float] = ..., weight_scale: _Optional[float] = ..., z_scale: _Optional[float] = ..., out_scale: _Optional[float] = ..., weight_scale_per_channel: _Optional[_Union[PerChannel, _Mapping]] = ...) -> None: ...

class Matmul(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Conv2d(_message.Message):
    __slots__ = ("stride", "padding", "dilation")
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    PADDING_FIELD_NUMBER: _ClassVar[int]
    DILATION_FIELD_NUMBER: _ClassVar[int]
    stride: Pair
    padding: Pair
    dilation: Pair
    def __init__(self, stride: _Optional[_Union[Pair, _Mapping]] = ..., padding: _Optional[_Union[Pair, _Mapping]] = ..., dilation: _Optional[_Union[Pair, _Mapping]] = ...) -> None: ...

class Cast(_message.Message):
    __slots__ = ("dtype", "scale", "shift")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    dtype: DataType
    scale: float
    shift: float
    def __init__(self, dtype: _Optional[_Union[DataType, str]] = ..., scale: _Optional[float] = ..., shift: _Optional[float] = ...) -> None: ...

class Relayout(_message.Message):
    __slots__ = ("source", "target")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    source: Layout
    target: Layout
    def __init__(self, source: _Optional[_Union[Layout, str]] = ..., target: _Optional[_Union[Layout, str]] = ...) -> None: ...

class Program(_message.Message):
    __slots__ = ("inputs", "nodes", "results")
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    inputs: _containers.RepeatedCompositeFieldContainer[Input]
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    results: _containers.RepeatedCompositeFieldContainer[Result]
    def __init__(self, inputs: _Optional[_Iterable[_Union[Input, _Mapping]]] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., results: _Optional[_Iterable[_Union[Result, _Mapping]]] = ...) -> None: ...

class Input(_message.Message):
    __slots__ = ("name", "type")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: TensorType
    def __init__(self, name: _Optional[str] = ..., type: _Optional[_Union[TensorType, _Mapping]] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("name", "inputs", "outputs", "options", "pad", "pad_backward", "indexing_one_hot", "indexing_set_one_hot", "resize", "resize_backward", "deform_conv2d", "deform_conv2d_backward_data", "deform_conv2d_backward_filter", "batch_conv_bias", "cast", "relayout", "plugin", "decode_images", "image_sizes", "encode_images", "matmul", "conv2d", "reshape", "broadcast_to", "permute_dims", "flip", "getitem", "concat", "stack", "take", "take_along_axis", "top_k", "one_hot", "where", "clip", "add", "subtract", "multiply", "divide", "maximum", "minimum", "equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "logical_and", "logical_or", "bitwise_and", "bitwise_or", "negative", "abs", "round", "floor", "sqrt", "exp", "log", "tanh", "relu", "sigmoid", "silu", "logical_not", "bitwise_invert", "sum", "mean", "max", "min", "argmax", "argmin", "softmax", "log_softmax")
    class InputsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    PAD_FIELD_NUMBER: _ClassVar[int]
    PAD_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    INDEXING_ONE_HOT_FIELD_NUMBER: _ClassVar[int]
    INDEXING_SET_ONE_HOT_FIELD_NUMBER: _ClassVar[int]
    RESIZE_FIELD_NUMBER: _ClassVar[int]
    RESIZE_BACKWARD_FIELD_NUMBER: _ClassVar[int]
    DEFORM_CONV2D_FIELD_NUMBER: _ClassVar[int]
    DEFORM_CONV2D_BACKWARD_DATA_FIELD_NUMBER: _ClassVar[int]
    DEFORM_CONV2D_BACKWARD_FILTER_FIELD_NUMBER: _ClassVar[int]
    BATCH_CONV_BIAS_FIELD_NUMBER: _ClassVar[int]
    CAST_FIELD_NUMBER: _ClassVar[int]
    RELAYOUT_FIELD_NUMBER: _ClassVar[int]
    PLUGIN_FIELD_NUMBER: _ClassVar[int]
    DECODE_IMAGES_FIELD_NUMBER: _ClassVar[int]
    IMAGE_SIZES_FIELD_NUMBER: _ClassVar[int]
    ENCODE_IMAGES_FIELD_NUMBER: _ClassVar[int]
    MATMUL_FIELD_NUMBER: _ClassVar[int]
    CONV2D_FIELD_NUMBER: _ClassVar[int]
    RESHAPE_FIELD_NUMBER: _ClassVar[int]
    BROADCAST_TO_FIELD_NUMBER: _ClassVar[int]
    PERMUTE_DIMS_FIELD_NUMBER: _ClassVar[int]
    FLIP_FIELD_NUMBER: _ClassVar[int]
    GETITEM_FIELD_NUMBER: _ClassVar[int]
    CONCAT_FIELD_NUMBER: _ClassVar[int]
    STACK_FIELD_NUMBER: _ClassVar[int]
    TAKE_FIELD_NUMBER: _ClassVar[int]
    TAKE_ALONG_AXIS_FIELD_NUMBER: _ClassVar[int]
    TOP_K_FIELD_NUMBER: _ClassVar[int]
    ONE_HOT_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    CLIP_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    SUBTRACT_FIELD_NUMBER: _ClassVar[int]
    MULTIPLY_FIELD_NUMBER: _ClassVar[int]
    DIVIDE_FIELD_NUMBER: _ClassVar[int]
    MAXIMUM_FIELD_NUMBER: _ClassVar[int]
    MINIMUM_FIELD_NUMBER: _ClassVar[int]
    EQUAL_FIELD_NUMBER: _ClassVar[int]
    NOT_EQUAL_FIELD_NUMBER: _ClassVar[int]
    LESS_FIELD_NUMBER: _ClassVar[int]
    LESS_EQUAL_FIELD_NUMBER: _ClassVar[int]
    GREATER_FIELD_NUMBER: _ClassVar[int]
    GREATER_EQUAL_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_AND_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_OR_FIELD_NUMBER: _ClassVar[int]
    BITWISE_AND_FIELD_NUMBER: _ClassVar[int]
    BITWISE_OR_FIELD_NUMBER: _ClassVar[int]
    NEGATIVE_FIELD_NUMBER: _ClassVar[int]
    ABS_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    FLOOR_FIELD_NUMBER: _ClassVar[int]
    SQRT_FIELD_NUMBER: _ClassVar[int]
    EXP_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    TANH_FIELD_NUMBER: _ClassVar[int]
    RELU_FIELD_NUMBER: _ClassVar[int]
    SIGMOID_FIELD_NUMBER: _ClassVar[int]
    SILU_FIELD_NUMBER: _ClassVar[int]
    LOGICAL_NOT_FIELD_NUMBER: _ClassVar[int]
    BITWISE_INVERT_FIELD_NUMBER: _ClassVar[int]
    SUM_FIELD_NUMBER: _ClassVar[int]
    MEAN_FIELD_NUMBER: _ClassVar[int]
    MAX_FIELD_NUMBER: _ClassVar[int]
    MIN_FIELD_NUMBER: _ClassVar[int]
    ARGMAX_FIELD_NUMBER: _ClassVar[int]
    ARGMIN_FIELD_NUMBER: _ClassVar[int]
    SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    LOG_SOFTMAX_FIELD_NUMBER: _ClassVar[int]
    name: str
    inputs: _containers.ScalarMap[str, str]
    outputs: _containers.RepeatedScalarFieldContainer[str]
    options: NodeOptions
    pad: Pad
    pad_backward: PadBackward
    indexing_one_hot: IndexingOneHot
    indexing_set_one_hot: IndexingSetOneHot
    resize: Resize
    resize_backward: ResizeBackward
    deform_conv2d: DeformConv2d
    deform_conv2d_backward_data: DeformConv2dBackwardData
    deform_conv2d_backward_filter: DeformConv2dBackwardFilter
    batch_conv_bias: BatchConvBias
    cast: Cast
    relayout: Relayout
    plugin: Plugin
    decode_images: DecodeImages
    image_sizes: ImageSizes
    encode_images: EncodeImages
    matmul: Matmul
    conv2d: Conv2d
    reshape: _arrays_pb2.ToShape
    broadcast_to: _arrays_pb2.ToShape
    permute_dims: _arrays_pb2.PermuteDims
    flip: _arrays_pb2.OverAxes
    getitem: _arrays_pb2.Getitem
    concat: _arrays_pb2.Join
    stack: _arrays_pb2.Join
    take: _arrays_pb2.OverAxes
    take_along_axis: _arrays_pb2.AlongAxis
    top_k: _arrays_pb2.TopK
    one_hot: _arrays_pb2.OneHot
    where: _arrays_pb2.Binary
    clip: _arrays_pb2.Clip
    add: _arrays_pb2.Binary
    subtract: _arrays_pb2.Binary
    multiply: _arrays_pb2.Binary
    divide: _arrays_pb2.Binary
    maximum: _arrays_pb2.Binary
    minimum: _arrays_pb2.Binary
    equal: _arrays_pb2.Binary
    not_equal: _arrays_pb2.Binary
    less: _arrays_pb2.Binary
    less_equal: _arrays_pb2.Binary
    greater: _arrays_pb2.Binary
    greater_equal: _arrays_pb2.Binary
    logical_and: _arrays_pb2.Binary
    logical_or: _arrays_pb2.Binary
    bitwise_and: _arrays_pb2.Binary
    bitwise_or: _arrays_pb2.Binary
    negative: _arrays_pb2.Unary
    abs: _arrays_pb2.Unary
    round: _arrays_pb2.Unary
    floor: _arrays_pb2.Unary
    sqrt: _arrays_pb2.Unary
    exp: _arrays_pb2.Unary
    log: _arrays_pb2.Unary
    tanh: _arrays_pb2.Unary
    relu: _arrays_pb2.Unary
    sigmoid: _arrays_pb2.Unary
    silu: _arrays_pb2.Unary
    logical_not: _arrays_pb2.Unary
    bitwise_invert: _arrays_pb2.Unary
    sum: _arrays_pb2.Reduction
    mean: _arrays_pb2.Reduction
    max: _arrays_pb2.Reduction
    min: _arrays_pb2.Reduction
    argmax: _arrays_pb2.Reduction
    argmin: _arrays_pb2.Reduction
    softmax: _arrays_pb2.AlongAxis
    log_softmax: _arrays_pb2.AlongAxis
    def __init__(self, name: _Optional[str] = ..., inputs: _Optional[_Mapping[str, str]] = ..., outputs: _Optional[_Iterable[str]] = ..., options: _Optional[_Union[NodeOptions, _Mapping]] = ..., pad: _Optional[_Union[Pad, _Mapping]] = ..., pad_backward: _Optional[_Union[PadBackward, _Mapping]] = ..., indexing_one_hot: _Optional[_Union[IndexingOneHot, _Mapping]] = ..., indexing_set_one_hot: _Optional[_Union[IndexingSetOneHot, _Mapping]] = ..., resize: _Optional[_Union[Resize, _Mapping]] = ..., resize_backward: _Optional[_Union[ResizeBackward, _Mapping]] = ..., deform_conv2d: _Optional[_Union[DeformConv2d, _Mapping]] = ..., deform_conv2d_backward_data: _Optional[_Union[DeformConv2dBackwardData, _Mapping]] = ..., deform_conv2d_backward_filter: _Optional[_Union[DeformConv2dBackwardFilter, _Mapping]] = ..., batch_conv_bias: _Optional[_Union[BatchConvBias, _Mapping]] = ..., cast: _Optional[_Union[Cast, _Mapping]] = ..., relayout: _Optional[_Union[Relayout, _Mapping]] = ..., plugin: _Optional[_Union[Plugin, _Mapping]] = ..., decode_images: _Optional[_Union[DecodeImages, _Mapping]] = ..., image_sizes: _Optional[_Union[ImageSizes, _Mapping]] = ..., encode_images: _Optional[_Union[EncodeImages, _Mapping]] = ..., matmul: _Optional[_Union[Matmul, _Mapping]] = ..., conv2d: _Optional[_Union[Conv2d, _Mapping]] = ..., reshape: _Optional[_Union[_arrays_pb2.ToShape, _Mapping]] = ..., broadcast_to: _Optional[_Union[_arrays_pb2.ToShape, _Mapping]] = ..., permute_dims: _Optional[_Union[_arrays_pb2.PermuteDims, _Mapping]] = ..., flip: _Optional[_Union[_arrays_pb2.OverAxes, _Mapping]] = ..., getitem: _Optional[_Union[_arrays_pb2.Getitem, _Mapping]] = ..., concat: _Optional[_Union[_arrays_pb2.Join, _Mapping]] = ..., stack: _Optional[_Union[_arrays_pb2.Join, _Mapping]] = ..., take: _Optional[_Union[_arrays_pb2.OverAxes, _Mapping]] = ..., take_along_axis: _Optional[_Union[_arrays_pb2.AlongAxis, _Mapping]] = ..., top_k: _Optional[_Union[_arrays_pb2.TopK, _Mapping]] = ..., one_hot: _Optional[_Union[_arrays_pb2.OneHot, _Mapping]] = ..., where: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., clip: _Optional[_Union[_arrays_pb2.Clip, _Mapping]] = ..., add: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., subtract: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., multiply: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., divide: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., maximum: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., minimum: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., equal: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., not_equal: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., less: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., less_equal: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., greater: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., greater_equal: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., logical_and: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., logical_or: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., bitwise_and: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., bitwise_or: _Optional[_Union[_arrays_pb2.Binary, _Mapping]] = ..., negative: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., abs: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., round: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., floor: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., sqrt: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., exp: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., log: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., tanh: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., relu: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., sigmoid: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., silu: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., logical_not: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., bitwise_invert: _Optional[_Union[_arrays_pb2.Unary, _Mapping]] = ..., sum: _Optional[_Union[_arrays_pb2.Reduction, _Mapping]] = ..., mean: _Optional[_Union[_arrays_pb2.Reduction, _Mapping]] = ..., max: _Optional[_Union[_arrays_pb2.Reduction, _Mapping]] = ..., min: _Optional[_Union[_arrays_pb2.Reduction, _Mapping]] = ..., argmax: _Optional[_Union[_arrays_pb2.Reduction, _Mapping]] = ..., argmin: _Optional[_Union[_arrays_pb2.Reduction, _Mapping]] = ..., softmax: _Optional[_Union[_arrays_pb2.AlongAxis, _Mapping]] = ..., log_softmax: _Optional[_Union[_arrays_pb2.AlongAxis, _Mapping]] = ...) -> None: ...

class Plugin(_message.Message):
    __slots__ = ("name", "parameters")
    class ParametersEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Argument
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Argument, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    name: str
    parameters: _containers.MessageMap[str, Argument]
    def __init__(self, name: _Optional[str] = ..., parameters: _Optional[_Mapping[str, Argument]] = ...) -> None: ...

class Argument(_message.Message):
    __slots__ = ("flag", "integer", "real", "text", "sequence")
    class Sequence(_message.Message):
        __slots__ = ("elements",)
        ELEMENTS_FIELD_NUMBER: _ClassVar[int]
        elements: _containers.RepeatedCompositeFieldContainer[Argument]
        def __init__(self, elements: _Optional[_Iterable[_Union[Argument, _Mapping]]] = ...) -> None: ...
    FLAG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    REAL_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    flag: bool
    integer: int
    real: float
    text: str
    sequence: Argument.Sequence
    def __init__(self, flag: _Optional[bool] = ..., integer: _Optional[int] = ..., real: _Optional[float] = ..., text: _Optional[str] = ..., sequence: _Optional[_Union[Argument.Sequence, _Mapping]] = ...) -> None: ...

class NodeOptions(_message.Message):
    __slots__ = ("algorithm", "workspace_limit", "deterministic", "tf32")
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_LIMIT_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    TF32_FIELD_NUMBER: _ClassVar[int]
    algorithm: str
    workspace_limit: int
    deterministic: bool
    tf32: bool
    def __init__(self, algorithm: _Optional[str] = ..., workspace_limit: _Optional[int] = ..., deterministic: _Optional[bool] = ..., tf32: _Optional[bool] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("name", "keep")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    name: str
    keep: bool
    def __init__(self, name: _Optional[str] = ..., keep: _Optional[bool] = ...) -> None: ...

class GetInfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetInfoResponse(_message.Message):
    __slots__ = ("version", "device", "hardware", "tenant", "memory_limit", "memory_used", "stored_tensors", "running_calls", "waiting_calls", "limits", "operators")
    class LimitsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    HARDWARE_FIELD_NUMBER: _ClassVar[int]
    TENANT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_FIELD_NUMBER: _ClassVar[int]
    MEMORY_USED_FIELD_NUMBER: _ClassVar[int]
    STORED_TENSORS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_CALLS_FIELD_NUMBER: _ClassVar[int]
    WAITING_CALLS_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    version: str
    device: str
    hardware: str
    tenant: str
    memory_limit: int
    memory_used: int
    stored_tensors: int
    running_calls: int
    waiting_calls: int
    limits: _containers.ScalarMap[str, int]
    operators: _containers.RepeatedCompositeFieldContainer[OperatorInfo]
    def __init__(self, version: _Optional[str] = ..., device: _Optional[str] = ..., hardware: _Optional[str] = ..., tenant: _Optional[str] = ..., memory_limit: _Optional[int] = ..., memory_used: _Optional[int] = ..., stored_tensors: _Optional[int] = ..., running_calls: _Optional[int] = ..., waiting_calls: _Optional[int] = ..., limits: _Optional[_Mapping[str, int]] = ..., operators: _Optional[_Iterable[_Union[OperatorInfo, _Mapping]]] = ...) -> None: ...

class OperatorInfo(_message.Message):
    __slots__ = ("name", "algorithms")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALGORITHMS_FIELD_NUMBER: _ClassVar[int]
    name: str
    algorithms: _containers.RepeatedCompositeFieldContainer[AlgorithmInfo]
    def __init__(self, name: _Optional[str] = ..., algorithms: _Optional[_Iterable[_Union[AlgorithmInfo, _Mapping]]] = ...) -> None: ...

class AlgorithmInfo(_message.Message):
    __slots__ = ("name", "deterministic", "withdrawn")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DETERMINISTIC_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_FIELD_NUMBER: _ClassVar[int]
    name: str
    deterministic: bool
    withdrawn: str
    def __init__(self, name: _Optional[str] = ..., deterministic: _Optional[bool] = ..., withdrawn: _Optional[str] = ...) -> None: ...

class PlanRequest(_message.Message):
    __slots__ = ("program", "stored_inputs")
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    STORED_INPUTS_FIELD_NUMBER: _ClassVar[int]
    program: Program
    stored_inputs: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., stored_inputs: _Optional[_Iterable[str]] = ...) -> None: ...

class PlanResponse(_message.Message):
    __slots__ = ("peak_memory", "work", "nodes", "result_bytes")
    PEAK_MEMORY_FIELD_NUMBER: _ClassVar[int]
    WORK_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    peak_memory: int
    work: int
    nodes: _containers.RepeatedCompositeFieldContainer[NodePlan]
    result_bytes: int
    def __init__(self, peak_memory: _Optional[int] = ..., work: _Optional[int] = ..., nodes: _Optional[_Iterable[_Union[NodePlan, _Mapping]]] = ..., result_bytes: _Optional[int] = ...) -> None: ...

class NodePlan(_message.Message):
    __slots__ = ("name", "operator", "outputs", "algorithm", "usable_algorithms", "workspace")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    USABLE_ALGORITHMS_FIELD_NUMBER: _ClassVar[int]
    WORKSPACE_FIELD_NUMBER: _ClassVar[int]
    name: str
    operator: str
    outputs: _containers.RepeatedCompositeFieldContainer[TensorType]
    algorithm: str
    usable_algorithms: _containers.RepeatedScalarFieldContainer[str]
    workspace: int
    def __init__(self, name: _Optional[str] = ..., operator: _Optional[str] = ..., outputs: _Optional[_Iterable[_Union[TensorType, _Mapping]]] = ..., algorithm: _Optional[str] = ..., usable_algorithms: _Optional[_Iterable[str]] = ..., workspace: _Optional[int] = ...) -> None: ...

class ExecuteRequest(_message.Message):
    __slots__ = ("program", "data", "handles", "lease", "request_id", "placement")
    class HandlesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROGRAM_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    HANDLES_FIELD_NUMBER: _ClassVar[int]
    LEASE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    PLACEMENT_FIELD_NUMBER: _ClassVar[int]
    program: Program
    data: _containers.RepeatedScalarFieldContainer[bytes]
    handles: _containers.ScalarMap[str, str]
    lease: str
    request_id: str
    placement: Placement
    def __init__(self, program: _Optional[_Union[Program, _Mapping]] = ..., data: _Optional[_Iterable[bytes]] = ..., handles: _Optional[_Mapping[str, str]] = ..., lease: _Optional[str] = ..., request_id: _Optional[str] = ..., placement: _Optional[_Union[Placement, _Mapping]] = ...) -> None: ...

class Placement(_message.Message):
    __slots__ = ("region", "input_offsets", "result_offset")
    REGION_FIELD_NUMBER: _ClassVar[int]
    INPUT_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    RESULT_OFFSET_FIELD_NUMBER: _ClassVar[int]
    region: str
    input_offsets: _containers.RepeatedScalarFieldContainer[int]
    result_offset: int
    def __init__(self, region: _Optional[str] = ..., input_offsets: _Optional[_Iterable[int]] = ..., result_offset: _Optional[int] = ...) -> None: ...

class ExecuteResponse(_message.Message):
    __slots__ = ("outputs", "data", "result_offsets", "report")
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    RESULT_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    outputs: _containers.RepeatedCompositeFieldContainer[Output]
    data: _containers.RepeatedScalarFieldContainer[bytes]
    result_offsets: _containers.RepeatedScalarFieldContainer[int]
    report: CallReport
    def __init__(self, outputs: _Optional[_Iterable[_Union[Output, _Mapping]]] = ..., data: _Optional[_Iterable[bytes]] = ..., result_offsets: _Optional[_Iterable[int]] = ..., report: _Optional[_Union[CallReport, _Mapping]] = ...) -> None: ...

class CallReport(_message.Message):
    __slots__ = ("call_id", "seconds", "queue_seconds", "transfer_seconds", "device_seconds", "input_bytes", "result_bytes", "nodes")
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    TRANSFER_SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    INPUT_BYTES_FIELD_NUMBER: _ClassVar[int]
    RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    call_id: str
    seconds: float
    queue_seconds: float
    transfer_seconds: float
    device_seconds: float
    input_bytes: int
    result_bytes: int
    nodes: _containers.RepeatedCompositeFieldContainer[NodeReport]
    def __init__(self, call_id: _Optional[str] = ..., seconds: _Optional[float] = ..., queue_seconds: _Optional[float] = ..., transfer_seconds: _Optional[float] = ..., device_seconds: _Optional[float] = ..., input_bytes: _Optional[int] = ..., result_bytes: _Optional[int] = ..., nodes: _Optional[_Iterable[_Union[NodeReport, _Mapping]]] = ...) -> None: ...

class NodeReport(_message.Message):
    __slots__ = ("name", "operator", "algorithm", "outputs", "seconds", "device_seconds")
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    DEVICE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    operator: str
    algorithm: str
    outputs: _containers.RepeatedCompositeFieldContainer[TensorType]
    seconds: float
    device_seconds: float
    def __init__(self, name: _Optional[str] = ..., operator: _Optional[str] = ..., algorithm: _Optional[str] = ..., outputs: _Optional[_Iterable[_Union[TensorType, _Mapping]]] = ..., seconds: _Optional[float] = ..., device_seconds: _Optional[float] = ...) -> None: ...

class Output(_message.Message):
    __slots__ = ("type", "handle")
    TYPE_FIELD_NUMBER: _ClassVar[int]
    HANDLE_FIELD_NUMBER: _ClassVar[int]
    type: TensorType
    handle: str
    def __init__(self, type: _Optional[_Union[TensorType, _Mapping]] = ..., handle: _Optional[str] = ...) -> None: ...

class ExecuteStreamRequest(_message.Message):
    __slots__ = ("header", "chunk")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    header: ExecuteRequest
    chunk: bytes
    def __init__(self, header: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class ExecuteStreamResponse(_message.Message):
    __slots__ = ("header", "chunk", "go_ahead", "report")
    HEADER_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    GO_AHEAD_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    header: ExecuteResponse
    chunk: bytes
    go_ahead: GoAhead
    report: CallReport
    def __init__(self, header: _Optional[_Union[ExecuteResponse, _Mapping]] = ..., chunk: _Optional[bytes] = ..., go_ahead: _Optional[_Union[GoAhead, _Mapping]] = ..., report: _Optional[_Union[CallReport, _Mapping]] = ...) -> None: ...

class GoAhead(_message.Message):
    __slots__ = ("result_bytes",)
    RESULT_BYTES_FIELD_NUMBER: _ClassVar[int]
    result_bytes: int
    def __init__(self, result_bytes: _Optional[int] = ...) -> None: ...

class ExecuteManyRequest(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[NumberedRequest]
    def __init__(self, calls: _Optional[_Iterable[_Union[NumberedRequest, _Mapping]]] = ...) -> None: ...

class NumberedRequest(_message.Message):
    __slots__ = ("number", "request", "timeout_seconds", "cancel", "report", "traceparent", "tracestate")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    TRACEPARENT_FIELD_NUMBER: _ClassVar[int]
    TRACESTATE_FIELD_NUMBER: _ClassVar[int]
    number: int
    request: ExecuteRequest
    timeout_seconds: float
    cancel: bool
    report: bool
    traceparent: str
    tracestate: str
    def __init__(self, number: _Optional[int] = ..., request: _Optional[_Union[ExecuteRequest, _Mapping]] = ..., timeout_seconds: _Optional[float] = ..., cancel: _Optional[bool] = ..., report: _Optional[bool] = ..., traceparent: _Optional[str] = ..., tracestate: _Optional[str] = ...) -> None: ...

class ExecuteManyResponse(_message.Message):
    __slots__ = ("replies", "welcome", "closing")
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    CLOSING_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[NumberedResponse]
    welcome: Welcome
    closing: bool
    def __init__(self, replies: _Optional[_Iterable[_Union[NumberedResponse, _Mapping]]] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., closing: _Optional[bool] = ...) -> None: ...

class NumberedResponse(_message.Message):
    __slots__ = ("number", "response", "failure")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    number: int
    response: ExecuteResponse
    failure: Failure
    def __init__(self, number: _Optional[int] = ..., response: _Optional[_Union[ExecuteResponse, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("code", "message", "reason", "call_id", "report")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CALL_ID_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    reason: str
    call_id: str
    report: CallReport
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., reason: _Optional[str] = ..., call_id: _Optional[str] = ..., report: _Optional[_Union[CallReport, _Mapping]] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("replica", "max_calls")
    REPLICA_FIELD_NUMBER: _ClassVar[int]
    MAX_CALLS_FIELD_NUMBER: _ClassVar[int]
    replica: str
    max_calls: int
    def __init__(self, replica: _Optional[str] = ..., max_calls: _Optional[int] = ...) -> None: ...

class AcquireLeaseRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AcquireLeaseResponse(_message.Message):
    __slots__ = ("lease", "seconds", "address")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    seconds: float
    address: str
    def __init__(self, lease: _Optional[str] = ..., seconds: _Optional[float] = ..., address: _Optional[str] = ...) -> None: ...

class RenewLeaseRequest(_message.Message):
    __slots__ = ("lease", "free_handles", "abandoned_request_ids")
    LEASE_FIELD_NUMBER: _ClassVar[int]
    FREE_HANDLES_FIELD_NUMBER: _ClassVar[int]
    ABANDONED_REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    lease: str
    free_handles: _containers.RepeatedScalarFieldContainer[str]
    abandoned_request_ids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, lease: _Optional[str] = ..., free_handles: _Optional[_Iterable[str]] = ..., abandoned_request_ids: _Optional[_Iterable[str]] = ...) -> None: ...

class RenewLeaseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ReleaseLeaseRequest(_message.Message):
    __slots__ = ("lease",)
    LEASE_FIELD_NUMBER: _ClassVar[int]
    lease: str
    def __init__(self, lease: _Optional[str] = ...) -> None: ...

class ReleaseLeaseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class OpenRegionRequest(_message.Message):
    __slots__ = ("size",)
    SIZE_FIELD_NUMBER: _ClassVar[int]
    size: int
    def __init__(self, size: _Optional[int] = ...) -> None: ...

class OpenRegionResponse(_message.Message):
    __slots__ = ("region",)
    REGION_FIELD_NUMBER: _ClassVar[int]
    region: str
    def __init__(self, region: _Optional[str] = ...) -> None: ...

class DataType(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DATA_TYPE_UNSPECIFIED: _ClassVar[DataType]
    DATA_TYPE_FLOAT32: _ClassVar[DataType]
    DATA_TYPE_FLOAT16: _ClassVar[DataType]
    DATA_TYPE_BFLOAT16: _ClassVar[DataType]
    DATA_TYPE_FLOAT64: _ClassVar[DataType]
    DATA_TYPE_INT8: _ClassVar[DataType]
    DATA_TYPE_INT16: _ClassVar[DataType]
    DATA_TYPE_INT32: _ClassVar[DataType]
    DATA_TYPE_INT64: _ClassVar[DataType]
    DATA_TYPE_UINT8: _ClassVar[DataType]
    DATA_TYPE_UINT16: _ClassVar[DataType]
    DATA_TYPE_BOOL: _ClassVar[DataType]
DATA_TYPE_UNSPECIFIED: DataType
DATA_TYPE_FLOAT32: DataType
DATA_TYPE_FLOAT16: DataType
DATA_TYPE_BFLOAT16: DataType
DATA_TYPE_FLOAT64: DataType
DATA_TYPE_INT8: DataType
DATA_TYPE_INT16: DataType
DATA_TYPE_INT32: DataType
DATA_TYPE_INT64: DataType
DATA_TYPE_UINT8: DataType
DATA_TYPE_UINT16: DataType
DATA_TYPE_BOOL: DataType

class TensorType(_message.Message):
    __slots__ = ("dtype", "shape")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    dtype: DataType
    shape: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, dtype: _Optional[_Union[DataType, str]] = ..., shape: _Optional[_Iterable[int]] = ...) -> None: ...
