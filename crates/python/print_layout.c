// Prints the `Layout` of the CPython whose headers it is compiled against, as Rust:
//     cc -I PREFIX/include/python3.X print_layout.c && ./a.out
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#include <stddef.h>
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define FIXED(name, type, member) printf("    %s: Fixed(%zu),\n", #name, offsetof(type, member))
#if PY_MINOR_VERSION >= 13
#define PRIVATE(name, type, member, entry) \
  printf("    %s: Published(%zu),\n", #name, offsetof(_Py_DebugOffsets, entry))
#else
#define PRIVATE(name, type, member, entry) FIXED(name, type, member)
#endif

// A free-threaded build has more in front of each object's type.
#define HEADER_GROWTH (sizeof(PyObject) - 16)

int main(void) {
  printf("pub const V3_%d%s: Layout = Layout {\n", PY_MINOR_VERSION, HEADER_GROWTH ? "T" : "");
  PRIVATE(runtime_interpreters, _PyRuntimeState, interpreters.head, runtime_state.interpreters_head);
  PRIVATE(interpreter_next, PyInterpreterState, next, interpreter_state.next);
#if PY_MINOR_VERSION >= 11
  PRIVATE(interpreter_threads, PyInterpreterState, threads.head, interpreter_state.threads_head);
#else
  FIXED(interpreter_threads, PyInterpreterState, tstate_head);
#endif
  PRIVATE(interpreter_sys, PyInterpreterState, sysdict, interpreter_state.sysdict);
  PRIVATE(thread_next, PyThreadState, next, thread_state.next);
  PRIVATE(thread_id, PyThreadState, thread_id, thread_state.thread_id);
#if PY_MINOR_VERSION >= 11
  PRIVATE(thread_frame, PyThreadState, cframe, thread_state.current_frame);
  PRIVATE(frame_previous, _PyInterpreterFrame, previous, interpreter_frame.previous);
  PRIVATE(frame_code, _PyInterpreterFrame, f_code, interpreter_frame.executable);
  PRIVATE(frame_instruction, _PyInterpreterFrame, prev_instr, interpreter_frame.instr_ptr);
  PRIVATE(frame_slots, _PyInterpreterFrame, localsplus, interpreter_frame.localsplus);
  PRIVATE(frame_owner, _PyInterpreterFrame, owner, interpreter_frame.owner);
  FIXED(frame_globals, _PyInterpreterFrame, f_globals);
  FIXED(frame_locals, _PyInterpreterFrame, f_locals);
  FIXED(frame_object_data, PyFrameObject, f_frame);
  PRIVATE(code_function, PyCodeObject, co_qualname, code_object.qualname);
  PRIVATE(code_slot_names, PyCodeObject, co_localsplusnames, code_object.localsplusnames);
  PRIVATE(code_slot_kinds, PyCodeObject, co_localspluskinds, code_object.localspluskinds);
  PRIVATE(code_instructions, PyCodeObject, co_code_adaptive, code_object.co_code_adaptive);
  FIXED(code_first_traceable, PyCodeObject, _co_firsttraceable);
  FIXED(type_shared_keys, PyHeapTypeObject, ht_cached_keys);
#else
  FIXED(thread_frame, PyThreadState, frame);
  FIXED(frame_previous, PyFrameObject, f_back);
  FIXED(frame_code, PyFrameObject, f_code);
  FIXED(frame_instruction, PyFrameObject, f_lasti);
  FIXED(frame_slots, PyFrameObject, f_localsplus);
  FIXED(frame_globals, PyFrameObject, f_globals);
  FIXED(frame_locals, PyFrameObject, f_locals);
  FIXED(code_function, PyCodeObject, co_name);
  FIXED(code_slot_names, PyCodeObject, co_varnames);
  FIXED(code_cell_names, PyCodeObject, co_cellvars);
  FIXED(code_free_names, PyCodeObject, co_freevars);
#endif
#if PY_MINOR_VERSION == 10
  FIXED(thread_c_frame, PyThreadState, cframe);
  FIXED(c_frame_previous, CFrame, previous);
#elif PY_MINOR_VERSION == 11
  FIXED(frame_is_entry, _PyInterpreterFrame, is_entry);
  FIXED(c_frame_previous, _PyCFrame, previous);
#endif
#if PY_MINOR_VERSION == 11 || PY_MINOR_VERSION == 12
  FIXED(c_frame_current, _PyCFrame, current_frame);
#endif
#ifdef Py_GIL_DISABLED
  PRIVATE(frame_copy_index, _PyInterpreterFrame, tlbc_index, interpreter_frame.tlbc_index);
  PRIVATE(code_copies, PyCodeObject, co_tlbc, code_object.co_tlbc);
#endif
  FIXED(frame_object_back, PyFrameObject, f_back);
  PRIVATE(code_file, PyCodeObject, co_filename, code_object.filename);
  PRIVATE(code_first_line, PyCodeObject, co_firstlineno, code_object.firstlineno);
#if PY_MINOR_VERSION >= 10
  PRIVATE(code_lines, PyCodeObject, co_linetable, code_object.linetable);
#else
  FIXED(code_lines, PyCodeObject, co_lnotab);
#endif
  FIXED(code_flags, PyCodeObject, co_flags);
  FIXED(code_names, PyCodeObject, co_names);
  PRIVATE(tuple_items, PyTupleObject, ob_item, tuple_object.ob_item);
  FIXED(bytes_data, PyBytesObject, ob_sval);
  FIXED(bytearray_data, PyByteArrayObject, ob_start);
  printf("    ascii_data: Fixed(%zu),\n", sizeof(PyASCIIObject));
  printf("    unicode_data: Fixed(%zu),\n", sizeof(PyCompactUnicodeObject));
  FIXED(exception_arguments, PyBaseExceptionObject, args);
  FIXED(exception_context, PyBaseExceptionObject, context);
  FIXED(exception_cause, PyBaseExceptionObject, cause);
  FIXED(exception_traceback, PyBaseExceptionObject, traceback);
  printf("    ..NONE\n};\n");
}

// What the reader takes to be the same in every version.
#define AT(type, member, offset) \
  _Static_assert(offsetof(type, member) == offset + HEADER_GROWTH, #type "." #member)
AT(PyObject, ob_type, 8);
AT(PyVarObject, ob_size, 16);
AT(PyTypeObject, tp_name, 24);
AT(PyTypeObject, tp_basicsize, 32);
AT(PyTypeObject, tp_str, 136);
AT(PyTypeObject, tp_flags, 168);
AT(PyTypeObject, tp_members, 240);
AT(PyTypeObject, tp_base, 256);
AT(PyTypeObject, tp_dict, 264);
AT(PyTypeObject, tp_descr_get, 272);
AT(PyTypeObject, tp_descr_set, 280);
AT(PyTypeObject, tp_dictoffset, 288);
AT(PyTypeObject, tp_mro, 344);
AT(PyFloatObject, ob_fval, 16);
AT(PyComplexObject, cval, 16);
AT(PyCellObject, ob_ref, 16);
AT(PyListObject, ob_item, 24);
AT(PyASCIIObject, length, 16);
AT(PyASCIIObject, state, 32);
AT(PyDictObject, ma_used, 16);
AT(PyDictObject, ma_keys, 32);
AT(PyDictObject, ma_values, 40);
AT(PySetObject, used, 24);
AT(PySetObject, mask, 32);
AT(PySetObject, table, 40);
AT(PyTracebackObject, tb_next, 16);
AT(PyTracebackObject, tb_frame, 24);
AT(PyTracebackObject, tb_lasti, 32);
AT(PyTracebackObject, tb_lineno, 36);
