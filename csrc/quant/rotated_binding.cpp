// Takes rotated linears straight from tensors, through their Python attributes. A language model makes over a hundred
// such calls for a token, each with the processor's caches emptied by the last one's weights.
#include "rotated_binding.h"

#include <type_traits>

#include "rotated.h"

namespace py = pybind11;

namespace quant {
namespace {

// Never released, since Python may be gone by then.
struct Names {
  static PyObject* of(const char* name) { return PyUnicode_InternFromString(name); }
  static PyObject* in_torch(const char* name) { return py::object(py::module_::import("torch").attr(name)).release().ptr(); }

  PyObject *dtype = of("dtype"), *is_cpu = of("is_cpu"), *shape = of("shape"), *requires_grad = of("requires_grad");
  PyObject *is_contiguous = of("is_contiguous"), *is_neg = of("is_neg"), *data_ptr = of("data_ptr");
  PyObject *new_empty = of("new_empty"), *layout = of("layout"), *strided = in_torch("strided");
  PyObject *float32 = in_torch("float32"), *uint8 = in_torch("uint8"), *is_grad_enabled = in_torch("is_grad_enabled");
};

const Names* names;

// Something is not as the kernel needs it. The Python layer will convert it, or say what is wrong.
struct Unsuited {};

py::object owned(PyObject* result) {
  if (!result) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

py::object field(PyObject* tensor, PyObject* name) { return owned(PyObject_GetAttr(tensor, name)); }

py::object ask(PyObject* tensor, PyObject* name) { return owned(PyObject_CallMethodNoArgs(tensor, name)); }

void require(bool condition) {
  if (!condition) throw Unsuited{};
}

int64_t size_of(PyObject* number) {
  require(PyLong_CheckExact(number));
  const int64_t size = PyLong_AsLongLong(number);
  if (size == -1 && PyErr_Occurred()) throw py::error_already_set();
  require(size >= 0 && size <= INT32_MAX * int64_t{256});
  return size;
}

template <class Value>
Value* address_of(PyObject* tensor) {
  return static_cast<Value*>(PyLong_AsVoidPtr(ask(tensor, names->data_ptr).ptr()));
}

// Of a contiguous CPU tensor.
py::object checked_shape(PyObject* tensor, PyObject* dtype) {
  require(field(tensor, names->dtype).ptr() == dtype && field(tensor, names->is_cpu).ptr() == Py_True &&
          field(tensor, names->layout).ptr() == names->strided && ask(tensor, names->is_contiguous).ptr() == Py_True);
  py::object shape = field(tensor, names->shape);
  require(PyTuple_Check(shape.ptr()) && PyTuple_GET_SIZE(shape.ptr()) > 0);
  return shape;
}

template <class Value>
Value* vector_in(PyObject* tensor, PyObject* dtype, int64_t length) {
  const py::object shape = checked_shape(tensor, dtype);
  require(PyTuple_GET_SIZE(shape.ptr()) == 1 && size_of(PyTuple_GET_ITEM(shape.ptr(), 0)) == length);
  Value* const values = address_of<Value>(tensor);
  // Floats that are mapped from a file may lie anywhere, and are only copied from.
  const bool is_aligned = std::is_same_v<Value, float> || reinterpret_cast<uintptr_t>(values) % sizeof(float) == 0;
  require((values || length == 0) && is_aligned);
  return values;
}

void require_plain_values(PyObject* tensor, bool grad_enabled) {
  require(ask(tensor, names->is_neg).ptr() == Py_False);
  require(!grad_enabled || field(tensor, names->requires_grad).ptr() == Py_False);
}

Activation activation_of(PyObject* name) {
  if (name == Py_None) return Activation::kNone;
  require(PyUnicode_Check(name));
  if (PyUnicode_CompareWithASCIIString(name, "relu") == 0) return Activation::kRelu;
  require(PyUnicode_CompareWithASCIIString(name, "gelu") == 0);
  return Activation::kGelu;
}

py::list project(PyObject* const* arguments) {
  PyObject* const x = arguments[0];
  // Copies, which keep their items alive while the GIL is released.
  const py::object weights = owned(PySequence_Tuple(arguments[1])), biases = owned(PySequence_Tuple(arguments[2]));
  const py::object outputs = owned(PySequence_Tuple(arguments[4]));
  const int64_t inputs = size_of(arguments[3]), count = PyTuple_GET_SIZE(weights.ptr());
  const Activation activation = activation_of(arguments[5]);
  require(PyTuple_GET_SIZE(biases.ptr()) == count && PyTuple_GET_SIZE(outputs.ptr()) == count);
  require(inputs < 2 * kLongestWindow - kChunk);

  const bool grad_enabled = owned(PyObject_CallNoArgs(names->is_grad_enabled)).ptr() == Py_True;
  const py::object shape = checked_shape(x, names->float32);
  require_plain_values(x, grad_enabled);
  const Py_ssize_t last = PyTuple_GET_SIZE(shape.ptr()) - 1;
  require(size_of(PyTuple_GET_ITEM(shape.ptr(), last)) == inputs);
  std::vector<PyObject*> new_empty{x};
  int64_t rows = 1;
  for (Py_ssize_t dim = 0; dim <= last; ++dim) {
    new_empty.push_back(PyTuple_GET_ITEM(shape.ptr(), dim));
    if (dim < last) rows *= size_of(new_empty.back());
  }
  const float* const values = address_of<float>(x);
  require(values || rows * inputs == 0);

  std::vector<Projection> projections(count);
  py::list results(count);
  for (int64_t index = 0; index < count; ++index) {
    Projection& to = projections[index];
    new_empty.back() = PyTuple_GET_ITEM(outputs.ptr(), index);
    to.weight = {nullptr, size_of(new_empty.back()), inputs};
    to.weight.data = vector_in<uint8_t>(PyTuple_GET_ITEM(weights.ptr(), index), names->uint8, to.weight.bytes());
    if (PyObject* const bias = PyTuple_GET_ITEM(biases.ptr(), index); bias != Py_None) {
      to.bias = vector_in<float>(bias, names->float32, to.weight.outputs);
      require_plain_values(bias, grad_enabled);
    }
    to.activation = activation;
    py::object result = owned(PyObject_VectorcallMethod(names->new_empty, new_empty.data(), new_empty.size(), nullptr));
    to.out = address_of<float>(result.ptr());
    PyList_SET_ITEM(results.ptr(), index, result.release().ptr());
  }
  {
    const py::gil_scoped_release without_gil;
    rotated_linear(values, rows, projections.data(), count);
  }
  return results;
}

PyObject* rotated_linears(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  try {
    require(count == 6);
    return project(arguments).release().ptr();
  } catch (const Unsuited&) {
    Py_RETURN_NONE;
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::bad_alloc&) {
    PyErr_NoMemory();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

RotatedWeight weight_at(uintptr_t data, int64_t outputs, int64_t inputs) {
  return {reinterpret_cast<uint8_t*>(data), outputs, inputs};
}

}  // namespace

void bind_rotated(py::module_& module) {
  const py::call_guard<py::gil_scoped_release> without_gil;
  names = new Names;
  static PyMethodDef functions[] = {
      {"rotated_linears", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(rotated_linears)), METH_FASTCALL,
       nullptr},
      {}};
  if (PyModule_AddFunctions(module.ptr(), functions) != 0) throw py::error_already_set();

  module.def(
      "pack_rotated",
      [](uintptr_t values, uintptr_t shares, int64_t first, int64_t count, uintptr_t data, int64_t outputs,
         int64_t inputs) {
        pack_rotated(reinterpret_cast<float*>(values), reinterpret_cast<float*>(shares), {first, first + count},
                     weight_at(data, outputs, inputs));
      },
      without_gil);
  module.def(
      "rotated_embedding",
      [](uintptr_t indices, int64_t count, uintptr_t data, int64_t outputs, int64_t inputs, uintptr_t out) {
        rotated_embedding(reinterpret_cast<int64_t*>(indices), count, weight_at(data, outputs, inputs),
                          reinterpret_cast<float*>(out));
      },
      without_gil);
}

}  // namespace quant
