"""onnxruntime's exceptions, as names for the errors that Ferrule raises in the same cases."""

from ferrule.errors import BackendUnavailable, DeviceError, FerruleError, InputError, ModelError, UnsupportedOperator

Fail = FerruleError
InvalidArgument = InputError
NoSuchFile = NoModel = InvalidProtobuf = InvalidGraph = ModelError
NotFound = ModelLoaded = ModelLoadCanceled = ModelRequiresCompilation = ModelError
NotImplemented = UnsupportedOperator
EPFail = BackendUnavailable
RuntimeException = EngineError = DeviceReset = DeviceError
