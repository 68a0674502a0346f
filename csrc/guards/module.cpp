// The module graphlift_guards._native. Only its types are public; the rest serves this package and tensor plug-ins.
#include <pybind11/pybind11.h>

#include "equality.h"
#include "program.h"
#include "types.h"

namespace py = pybind11;
using namespace pybind11::literals;

namespace graphlift {

Bindings bindings;

namespace {

template <class Body>
py::object translated(Body body) {
  try {
    return py::reinterpret_steal<py::object>(body().release());
  } catch (const PythonError&) {
    throw py::error_already_set();
  }
}

void bind(py::object guards, py::type source_type, py::type pin_type, py::object getter_of, py::object facts_of,
          py::object is_tensor_type, py::object lower, py::object explain, py::type freed) {
  auto keep = [](py::object& object) { return object.release().ptr(); };
  bindings = {keep(guards),         keep(source_type), keep(pin_type), keep(getter_of), keep(facts_of),
              keep(is_tensor_type), keep(lower),       keep(explain),  keep(freed)};
}

py::object set_layout(py::object base, size_t impl, size_t rank, size_t inline_dims, size_t offset, size_t element,
                      size_t keys, uint64_t plain_keys, uintptr_t requires_grad) {
  return translated([&] {
    if (!base.is_none() && (!PyType_Check(base.ptr()) || !requires_grad))
      raise(PyExc_TypeError, "a tensor layout needs a class and the address of its requires_grad function");
    set_tensor_layout({base.is_none() ? nullptr : reinterpret_cast<PyTypeObject*>(base.ptr()), impl, rank, inline_dims,
                       offset, element, keys, plain_keys, reinterpret_cast<bool (*)(const void*)>(requires_grad)});
    return Ref::borrow(Py_None);
  });
}

// These run inside checks, where pybind11's dispatch would cost more than they do.
PyMethodDef plain_functions[] = {
    {"is_int", is_int, METH_O, "is_int(value, /)\n--\n\ntype(value) is int"},
    {"is_float", is_float, METH_O, "is_float(value, /)\n--\n\ntype(value) is float"},
    {"call_unobserved", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(call_unobserved)), METH_FASTCALL,
     "call_unobserved(is_observed, silence, reader, tensor, /, *arguments)\n--\n\n"},
    {}};

}  // namespace
}  // namespace graphlift

PYBIND11_MODULE(_native, module) {
  using namespace graphlift;
  module.attr("Check") = translated([] { return cpython::initialise(), make_check_type(); });
  module.attr("Dispatcher") = translated(make_dispatcher_type);
  module.attr("Transfer") = translated(make_transfer_type);
  module.attr("Entry") = translated(make_entry_type);
  if (PyModule_AddFunctions(module.ptr(), plain_functions) < 0) throw py::error_already_set();
  module.def("bind", graphlift::bind, py::kw_only(), "guards"_a, "source_type"_a, "pin_type"_a, "getter_of"_a, "facts_of"_a,
             "is_tensor_type"_a, "lower"_a, "explain"_a, "freed"_a);
  module.def("set_tensor_layout", set_layout, "base"_a, "impl"_a = 0, "rank"_a = 0, "inline_dims"_a = 0, "offset"_a = 0,
             "element"_a = 0, "keys"_a = 0, "plain_keys"_a = 0, "requires_grad"_a = 0);
  module.def(
      "equals",
      [](py::handle expected, py::handle actual) {
        return translated([&] { return Ref::borrow(equals(expected.ptr(), actual.ptr()) ? Py_True : Py_False); });
      },
      "expected"_a, "actual"_a);
  module.def(
      "read_tensor", [](py::handle tensor) { return translated([&] { return read_tensor(tensor.ptr()); }); }, "tensor"_a);
}
