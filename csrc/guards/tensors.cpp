#include "tensors.h"

#include <map>

namespace graphlift {
namespace {

TensorLayout layout;

// The fields of graphlift_sources.TensorFacts.
enum Fact { kDtype, kDevice, kRequiresGrad, kInference, kPlain, kSizes, kStrides, kOffset, kFactCount };

// The facts of the first tensor met of each sort. Never destroyed, since Python may be gone by then.
auto& facts_by_sort = *new std::map<std::pair<uint64_t, uint64_t>, Ref>;

PyObject* fact(PyObject* facts, Fact which) { return PyTuple_GET_ITEM(facts, which); }

Ref describe(PyObject* tensor) {
  Ref facts = Ref::steal(or_missing(PyObject_CallOneArg(bindings.facts_of, tensor)));
  if (facts && !(PyTuple_Check(facts.get()) && PyTuple_GET_SIZE(facts.get()) == kFactCount &&
                 PyTuple_Check(fact(facts.get(), kSizes)) && PyTuple_Check(fact(facts.get(), kStrides))))
    raise(PyExc_TypeError, "describing a %s must give TensorFacts with tuples of sizes and strides", Py_TYPE(tensor)->tp_name);
  return facts;
}

// Valid until any Python code runs.
struct Raw {
  const char* impl = nullptr;
  Sort sort;
  size_t rank = 0;
  const int64_t *sizes = nullptr, *strides = nullptr;

  int64_t offset() const { return word_at(impl + layout.offset); }

  // `tensor` is an instance of the layout's base.
  bool read(PyObject* tensor) {
    if (!layout.base) return false;
    impl = reinterpret_cast<const char*>(word_at(reinterpret_cast<char*>(tensor) + layout.impl));
    if (!impl) return false;
    sort = {word_at(impl + layout.element), word_at(impl + layout.keys)};
    if (!sort.keys || sort.keys & ~layout.plain_keys) return false;
    rank = word_at(impl + layout.rank);
    sizes = reinterpret_cast<const int64_t*>(impl + layout.rank + sizeof rank);
    if (rank > layout.inline_dims) sizes = reinterpret_cast<const int64_t*>(word_at(sizes));
    strides = sizes + (rank > layout.inline_dims ? rank : layout.inline_dims);
    return true;
  }
};

bool sort_matches(const TensorPattern& pattern, PyObject* facts) {
  return fact(facts, kPlain) == Py_True &&
         (pattern.inference < 0 || pattern.inference == (fact(facts, kInference) == Py_True)) &&
         or_false(PyObject_RichCompareBool(fact(facts, kDtype), pattern.dtype, Py_EQ)) &&
         or_false(PyObject_RichCompareBool(fact(facts, kDevice), pattern.device, Py_EQ));
}

bool extents_match(const int64_t* expected, size_t rank, PyObject* found) {
  if (static_cast<size_t>(PyTuple_GET_SIZE(found)) != rank) return false;
  for (size_t dim = 0; dim < rank; ++dim) {
    PyObject* extent = PyTuple_GET_ITEM(found, dim);
    int overflow = 0;
    if (!PyLong_CheckExact(extent)) return false;
    if (expected[dim] != kAnyExtent && (expected[dim] != PyLong_AsLongLongAndOverflow(extent, &overflow) || overflow))
      return false;
  }
  return true;
}

bool matches_description(const TensorPattern& pattern, PyObject* tensor) {
  Ref facts = describe(tensor);
  const size_t rank = pattern.extents.size() / 2;
  return facts && sort_matches(pattern, facts.get()) &&
         pattern.requires_grad == (fact(facts.get(), kRequiresGrad) == Py_True) &&
         extents_match(pattern.extents.data(), rank, fact(facts.get(), kSizes)) &&
         extents_match(pattern.extents.data() + rank, rank, fact(facts.get(), kStrides));
}

bool admit_sort(TensorPattern& pattern, PyObject* tensor, Sort sort) {
  auto known = facts_by_sort.find({sort.element, sort.keys});
  Ref facts = known == facts_by_sort.end() ? describe(tensor) : Ref::borrow(known->second.get());
  Raw again;  // Another thread may have changed the tensor while it was described.
  if (!facts || !again.read(tensor) || !(again.sort == sort)) return false;
  facts_by_sort.try_emplace({sort.element, sort.keys}, Ref::borrow(facts.get()));
  if (!sort_matches(pattern, facts.get())) return false;
  pattern.passed = sort;
  return true;
}

Ref tuple_of(const int64_t* first, size_t count) {
  Ref tuple = Ref::checked(PyTuple_New(count));
  for (size_t i = 0; i < count; ++i) PyTuple_SET_ITEM(tuple.get(), i, Ref::checked(PyLong_FromLongLong(first[i])).release());
  return tuple;
}

}  // namespace

void set_tensor_layout(const TensorLayout& found) {
  static PyTypeObject* only_base = nullptr;  // Compiled patterns remember whether they derive from it.
  if (found.base && only_base && found.base != only_base)
    raise(PyExc_ValueError, "the tensor layout already belongs to %s", only_base->tp_name);
  if (found.base && !only_base) only_base = reinterpret_cast<PyTypeObject*>(Py_NewRef(as_object(found.base)));
  layout = found;
  facts_by_sort.clear();
}

bool is_laid_out_type(PyTypeObject* type) { return layout.base && PyType_IsSubtype(type, layout.base); }

bool matches(TensorPattern& pattern, PyObject* tensor) {
  if (as_object(Py_TYPE(tensor)) != pattern.kind) return false;
  Raw raw;
  if (!pattern.laid_out || !raw.read(tensor)) return matches_description(pattern, tensor);
  if (2 * raw.rank != pattern.extents.size()) return false;
  const int64_t *sizes = pattern.extents.data(), *strides = sizes + raw.rank;
  for (size_t dim = 0; dim < raw.rank; ++dim) {
    if (sizes[dim] != raw.sizes[dim] && sizes[dim] != kAnyExtent) return false;
    if (strides[dim] != raw.strides[dim] && strides[dim] != kAnyExtent) return false;
  }
  if (layout.requires_grad(raw.impl) != pattern.requires_grad) return false;
  return raw.sort == pattern.passed || admit_sort(pattern, tensor, raw.sort);
}

PyObject* tensor_extent(PyObject* tensor, Extent extent, Py_ssize_t dim) {
  auto in_range = [&dim](Py_ssize_t rank) {
    if (dim < 0) dim += rank;
    return 0 <= dim && dim < rank;
  };
  Raw raw;
  if (is_laid_out_tensor(tensor) && raw.read(tensor)) {
    if (extent == Extent::Offset) return or_missing(PyLong_FromLongLong(raw.offset()));
    if (!in_range(raw.rank)) return nullptr;
    return or_missing(PyLong_FromLongLong((extent == Extent::Size ? raw.sizes : raw.strides)[dim]));
  }
  Ref facts = describe(tensor);
  if (!facts) return nullptr;
  if (extent == Extent::Offset) return Py_NewRef(fact(facts.get(), kOffset));
  PyObject* extents = fact(facts.get(), extent == Extent::Size ? kSizes : kStrides);
  return in_range(PyTuple_GET_SIZE(extents)) ? Py_NewRef(PyTuple_GET_ITEM(extents, dim)) : nullptr;
}

Ref read_tensor(PyObject* tensor) {
  Raw raw;
  if (!is_laid_out_tensor(tensor) || !raw.read(tensor)) return Ref::borrow(Py_None);
  // Copied first: making a tuple can run a finaliser.
  std::vector<int64_t> sizes(raw.sizes, raw.sizes + raw.rank), strides(raw.strides, raw.strides + raw.rank);
  long long offset = raw.offset();
  PyObject* requires_grad = layout.requires_grad(raw.impl) ? Py_True : Py_False;
  return Ref::checked(Py_BuildValue("OOLOKK", tuple_of(sizes.data(), raw.rank).get(),
                                    tuple_of(strides.data(), raw.rank).get(), offset, requires_grad,
                                    static_cast<unsigned long long>(raw.sort.element),
                                    static_cast<unsigned long long>(raw.sort.keys)));
}

PyObject* call_unobserved(PyObject*, PyObject* const* arguments, Py_ssize_t count) {
  if (count < 4) return PyErr_Format(PyExc_TypeError, "expected is_observed, silence, a reader and a tensor");
  auto read = [&] { return PyObject_Vectorcall(arguments[2], arguments + 3, count - 3, nullptr); };
  Ref observed = Ref::steal(PyObject_CallOneArg(arguments[0], arguments[3]));
  if (!observed) return nullptr;
  if (observed.get() == Py_False) return read();
  Ref silence = Ref::steal(PyObject_CallNoArgs(arguments[1]));
  if (!silence || !Ref::steal(PyObject_CallMethod(silence.get(), "__enter__", nullptr))) return nullptr;
  Ref result = Ref::steal(read());
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  bool left = bool(Ref::steal(PyObject_CallMethod(silence.get(), "__exit__", "OOO", Py_None, Py_None, Py_None)));
  if (type) PyErr_Restore(type, error, traceback);
  return left ? result.release() : nullptr;
}

}  // namespace graphlift
