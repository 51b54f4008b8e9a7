"""Exports arrays through DLPack, also those of bfloat16, which NumPy's export refuses."""

import ctypes
from typing import Any

import numpy as np

from batonpipe_executor.data.batch import Array

_BFLOAT = 4
_TYPE_CODE_AT = {b"dltensor": 20, b"dltensor_versioned": 52}

_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(array: Array, **options: Any) -> Any:
    if array.dtype.kind != "V":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    name = _name(capsule)
    ctypes.c_uint8.from_address(_pointer(capsule, name) + _TYPE_CODE_AT[name]).value = _BFLOAT
    return capsule
