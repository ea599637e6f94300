// An extension module that calls back into the script, and that can fault itself.
#include <Python.h>

static PyObject *apply(PyObject *self, PyObject *function) {
  PyObject *result = PyObject_CallObject(function, NULL); // @apply
  return result;
}

static PyObject *store(PyObject *self, PyObject *address) {
  int *cell = PyLong_AsVoidPtr(address);
  *cell = 1; // @store
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"apply", apply, METH_O}, {"store", store, METH_O}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "kernel", NULL, -1, methods};

PyMODINIT_FUNC PyInit_kernel(void) { return PyModule_Create(&module); }
