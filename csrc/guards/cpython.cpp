#include "cpython.h"

#include <cstddef>
#include <deque>
#include <unordered_map>
#include <vector>

namespace graphlift::cpython {

Types types;

namespace {

Ref run(const char* code, int mode, PyObject* names) { return Ref::checked(PyRun_String(code, mode, names, names)); }

struct RangeIterator {
  PyObject_HEAD
#if PY_VERSION_HEX < 0x030C0000
  long index;
#else
  static constexpr long index = 0;
#endif
  long start, step, length;
};

#if PY_VERSION_HEX >= 0x030C0000

// Dicts no longer carry a version, so a watcher keeps one for each. The words are reused but never freed,
// because stamps point at them.
struct Versions {
  int watcher = -1;
  bool sees_split_dicts = true;
  std::deque<uint64_t> words;
  std::vector<uint64_t*> unused;
  std::unordered_map<PyObject*, uint64_t*> of_dict;
};
Versions& versions = *new Versions;  // Dicts are still freed after static destructors have run.

int on_dict_event(PyDict_WatchEvent, PyObject* dict, PyObject*, PyObject*) noexcept {
  auto found = versions.of_dict.find(dict);
  if (found != versions.of_dict.end()) {
    ++*found->second;
    versions.unused.push_back(found->second);
    versions.of_dict.erase(found);
  }
  return 0;
}

// Some releases do not tell watchers about `obj.x = v` while the dict shares the object's inline values.
void watch_dicts(PyObject* names) {
  versions.watcher = PyDict_AddWatcher(on_dict_event);
  if (versions.watcher < 0) return PyErr_Clear();  // All are taken: dicts are then looked up on every call.
  run("class Small: pass\n"
      "def store(o, v): o.x = v\n"
      "def add(o, v): o.y = v\n"
      "def remove(o, v): del o.x\n",
      Py_file_input, names);
  for (const char* change : {"store(small, [])", "add(small, [])", "remove(small, [])"}) {
    for (int round = 0; round < 20; ++round) {  // Enough for the interpreter to specialise the change.
      run("small = Small(); small.x = 0", Py_file_input, names);
      Ref dict = run("small.__dict__", Py_eval_input, names);
      const void* word = version_word(dict.get());
      if (!word) return;
      uint64_t before = word_at(word);
      run(change, Py_eval_input, names);
      if (word_at(word) == before) versions.sees_split_dicts = false;
    }
  }
}

#else

struct DictKeys {
  Py_ssize_t references;
  uint8_t log2_size, log2_index_bytes, kind;
  uint32_t version;
  Py_ssize_t usable, entries;
};

Py_ssize_t index_at(const DictKeys* keys, size_t position) {
  const void* indices = keys + 1;
  if (keys->log2_size < 8) return static_cast<const int8_t*>(indices)[position];
  if (keys->log2_size < 16) return static_cast<const int16_t*>(indices)[position];
  if (keys->log2_size < 32) return static_cast<const int32_t*>(indices)[position];
  return static_cast<const int64_t*>(indices)[position];
}

void watch_dicts(PyObject*) {}

#endif

bool layouts_are_as_expected(PyObject* names) {
  if (PyODict_Type.tp_basicsize != sizeof(OrderedDict)) return false;
  if (PyODict_Type.tp_dictoffset != offsetof(OrderedDict, instance_dict)) return false;
  if (PyRangeIter_Type.tp_basicsize != sizeof(RangeIterator)) return false;
  for (PyTypeObject* type : {&PyListIter_Type, &PyTupleIter_Type})
    if (type->tp_basicsize != sizeof(SequenceIterator)) return false;
  for (PyTypeObject* type : {&PyDictProxy_Type, &PyDictKeys_Type, &PyDictValues_Type, &PyDictItems_Type})
    if (type->tp_basicsize != sizeof(Proxy)) return false;
  Ref sample = run("__import__('collections').OrderedDict({True: 0, None: 0})", Py_eval_input, names);
  OrderedDict* ordered = as_ordered(sample.get());
  size_t before = ordered->state;
  Ref::checked(PyObject_CallMethod(sample.get(), "move_to_end", "O", Py_True));
  return ordered->state != before && ordered->first->key == Py_None && ordered->first->next->key == Py_True;
}

}  // namespace

void initialise() {
  types.deque = reinterpret_cast<PyTypeObject*>(imported("collections", "deque").release());
  types.thread_local_ = reinterpret_cast<PyTypeObject*>(imported("_thread", "_local").release());
  Ref names = Ref::checked(Py_BuildValue("{sOss}", "__builtins__", PyEval_GetBuiltins(), "__name__", "self_test"));
  if (!layouts_are_as_expected(names.get()))
    raise(PyExc_ImportError, "graphlift_guards does not know the object layouts of Python %s", Py_GetVersion());
  watch_dicts(names.get());
}

PyObject* next_in_range(PyObject* iterator) {
  if (Py_IS_TYPE(iterator, &PyRangeIter_Type)) {
    auto* range = reinterpret_cast<RangeIterator*>(iterator);
    if (range->index >= range->length) return nullptr;
    unsigned long travelled = static_cast<unsigned long>(range->index) * static_cast<unsigned long>(range->step);
    return or_missing(PyLong_FromLong(static_cast<long>(range->start + travelled)));
  }
  if (!Py_IS_TYPE(iterator, &PyLongRangeIter_Type)) return nullptr;
  Ref state = Ref::checked(PyObject_CallMethod(iterator, "__reduce__", nullptr));
  PyObject* range = PyTuple_GET_ITEM(PyTuple_GET_ITEM(state.get(), 1), 0);
  PyObject* index = PyTuple_GET_ITEM(state.get(), 2);
  return or_missing(PyObject_GetItem(range, index == Py_None ? Py_False : index));
}

#if PY_VERSION_HEX >= 0x030C0000

PyObject* class_dict(PyTypeObject* type) { return PyType_GetDict(type); }

const void* version_word(PyObject* dict) {
  if (versions.watcher < 0) return nullptr;
  if (!versions.sees_split_dicts && reinterpret_cast<PyDictObject*>(dict)->ma_values) return nullptr;
  auto found = versions.of_dict.find(dict);
  if (found != versions.of_dict.end()) return found->second;
  if (PyDict_Watch(versions.watcher, dict) < 0) throw PythonError{};
  if (versions.unused.empty()) {
    // The watcher must never need to allocate.
    if (versions.unused.capacity() <= versions.words.size()) versions.unused.reserve(2 * versions.words.size() + 64);
    versions.unused.push_back(&versions.words.emplace_back(0));
  }
  uint64_t* word = versions.of_dict[dict] = versions.unused.back();
  versions.unused.pop_back();
  return word;
}

int entry_words(PyObject*, PyObject*, PyObject*, const void* (&)[3]) { return 0; }

#else

PyObject* class_dict(PyTypeObject* type) { return Py_XNewRef(type->tp_dict); }

const void* version_word(PyObject* dict) { return &reinterpret_cast<PyDictObject*>(dict)->ma_version_tag; }

int entry_words(PyObject* object, PyObject* key, PyObject* value, const void* (&words)[3]) {
  auto* dict = reinterpret_cast<PyDictObject*>(object);
  // STORE_ATTR_WITH_HINT, the one late writer, handles only exact, combined dicts and string keys.
  if (!PyDict_CheckExact(object) || dict->ma_values || !PyUnicode_CheckExact(key)) return 0;
  auto* keys = reinterpret_cast<const DictKeys*>(dict->ma_keys);
  auto* entries = reinterpret_cast<PyObject* const*>(reinterpret_cast<const char*>(keys + 1) +
                                                     (size_t{1} << keys->log2_index_bytes));
  const size_t width = keys->kind == 0 ? 3 : 2;  // Hash, key and value; tables of strings omit the hash.
  const size_t mask = (size_t{1} << keys->log2_size) - 1;
  size_t perturb = PyObject_Hash(key);
  for (size_t position = perturb & mask;; position = (position * 5 + (perturb >>= 5) + 1) & mask) {
    Py_ssize_t index = index_at(keys, position);
    if (index == -1) return -1;
    if (index < 0) continue;
    PyObject* const* found = entries + (index + 1) * width - 1;
    if (*found != value || !PyUnicode_CheckExact(found[-1]) || PyUnicode_Compare(found[-1], key) != 0) continue;
    words[0] = &dict->ma_keys;  // A table can be resized without a new version.
    words[1] = &keys->log2_size;
    words[2] = found;
    return 3;
  }
}

#endif

}  // namespace graphlift::cpython
