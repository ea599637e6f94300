// Embeds Python. The first script fails, which does not end the program; the second one faults.
#include <Python.h>

int main(void) {
  Py_Initialize();
  PyRun_SimpleString("1 / 0");
  PyRun_SimpleString("import plugin; plugin.peek(16)"); // @call
  return 0;
}
