"""Replace a Cython module's C functions with Python ones.

Cython modules call each other through tables of function pointers, which each one reads once, as it
is imported. Rewriting CuPy's lowest tables before `import cupy` redirects everything above them.
"""

import atexit
import ctypes
import re

from tests.cuda.emulator import building

_signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_set_pointer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(
    ("PyCapsule_SetPointer", ctypes.pythonapi)
)
#: C code holds plain pointers to these objects, and still calls them while Python shuts down.
_keep_for_good = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("Py_IncRef", ctypes.pythonapi))

_PRELUDE = """
#include <stddef.h>
#include <stdint.h>
struct PyObject;
extern "C" PyObject* PyObject_CallFunction(PyObject*, const char*, ...);
extern "C" long long PyLong_AsLongLong(PyObject*);
extern "C" double PyFloat_AsDouble(PyObject*);
extern "C" void Py_DecRef(PyObject*);

template <class T> T unbox(PyObject* result, T failure) {
  if (!result) return failure;
  const T value = T(0.5) ? T(PyFloat_AsDouble(result)) : T(PyLong_AsLongLong(result));
  Py_DecRef(result);
  return value;
}
"""


def point_to(module, name, c_function):
    """Put a ctypes function in the module's table."""
    _keep_for_good(c_function)
    _set_pointer(module.__pyx_capi__[name], ctypes.cast(c_function, ctypes.c_void_p))


def rebind(module, functions, releasing=()):
    """Answer the calls of these names, from C and from Python. Exceptions reach the caller.

    A ctypes callback would swallow them, so each function gets a stub in C. Those named in
    `releasing` do nothing once Python has begun to shut down and to take their modules apart.
    """
    signatures = {name: _signature_of(module.__pyx_capi__[name]).decode() for name in functions}
    source = _PRELUDE + "".join(_stub(*item) for item in signatures.items())
    stubs = ctypes.PyDLL(building.library(source))
    for name, function in functions.items():
        _keep_for_good(function)
        ctypes.py_object.in_dll(stubs, f"python_{name}").value = function
        point_to(module, name, stubs[f"stub_{name}"])
        setattr(module, name, function)
    for name in releasing:
        atexit.register(setattr, ctypes.py_object.in_dll(stubs, f"python_{name}"), "value", id)


def _stub(name, signature):
    result, parameters = re.fullmatch(r"(.*?) ?\((.*)\)", signature).groups()
    result = "PyObject *" if "__pyx_obj" in result else result
    # Cython appends parameters of its own, which the C calling convention lets us leave out.
    kinds = [kind for kind in parameters.split(", ") if "__pyx" not in kind and kind != "void"]
    declared = ", ".join(f"{kind} a{i}" for i, kind in enumerate(kinds))
    codes = "".join("O" if "PyObject" in kind else "L" for kind in kinds)
    passed = "".join(f", {'(long long)' * (code == 'L')}a{i}" for i, code in enumerate(codes))
    call = f'PyObject_CallFunction(python_{name}, "({codes})"{passed})'
    if "PyObject" not in result:
        call = f"unbox<{result}>({call}, {-1 if result == 'int' else 0})"
    return (
        f"PyObject* python_{name};\n"
        f'extern "C" {result} stub_{name}({declared}) {{ return {call}; }}\n'
    )
