// Turns guards and sources, which are Python data, into ops. All validation happens here, so none is left to a call.
#include <cstddef>
#include <unordered_map>

#include "equality.h"
#include "schedule.h"

#include <structmember.h>

namespace graphlift {
namespace {

// An attribute, by a name that is interned once.
#define ATTRIBUTE(object, name)                                       \
  Ref::checked(PyObject_GetAttr(object, [] {                          \
    static PyObject* interned = PyUnicode_InternFromString(name);     \
    return interned;                                                  \
  }()))

Py_ssize_t as_index(PyObject* number) {
  Py_ssize_t index = PyNumber_AsSsize_t(number, PyExc_OverflowError);
  if (index == -1 && PyErr_Occurred()) throw PythonError{};
  return index;
}

bool as_bool(PyObject* value) {
  int truth = PyObject_IsTrue(value);
  if (truth < 0) throw PythonError{};
  return truth;
}

Py_hash_t hash_of(PyObject* key) {
  Py_hash_t hash = PyObject_Hash(key);
  if (hash == -1) throw PythonError{};
  return hash;
}

struct Items {
  explicit Items(PyObject* iterable) : tuple(Ref::checked(PySequence_Tuple(iterable))) {}
  PyObject** begin() const { return PySequence_Fast_ITEMS(tuple.get()); }
  PyObject** end() const { return begin() + size(); }
  size_t size() const { return PyTuple_GET_SIZE(tuple.get()); }
  Ref tuple;
};

// Names of step kinds and guard classes. Present and Absent have no op of their own, nor have two roots.
enum Extra { kPresent = 100, kAbsent, kGlobal, kCell };
using Names = std::initializer_list<std::pair<const char*, int>>;

int code_of_step(PyObject* kind) {
  static PyObject* codes = [] {
    Ref table = Ref::checked(PyDict_New());
    for (auto [name, code] : Names{
             {"local", int(Code::Local)}, {"constant", int(Code::Constant)}, {"probe", int(Code::Probe)},
             {"global", kGlobal}, {"cell", kCell}, {"lookup", int(Code::Lookup)},
             {"instance_dict", int(Code::InstanceDict)}, {"entry", int(Code::Entry)}, {"item", int(Code::Item)},
             {"key_at", int(Code::KeyAt)}, {"value_at", int(Code::ValueAt)}, {"member", int(Code::Member)},
             {"field", int(Code::Getter)}, {"type", int(Code::Type)}, {"class_attribute", int(Code::ClassAttribute)},
             {"class_dict", int(Code::ClassDict)}, {"proxied", int(Code::Proxied)}, {"contents", int(Code::Contents)},
             {"next_item", int(Code::NextItem)}, {"iterated", int(Code::Iterated)}, {"query", int(Code::Query)},
             {"size", int(Code::Size)}, {"stride", int(Code::Stride)}, {"offset", int(Code::Offset)}})
      if (PyDict_SetItemString(table.get(), name, Ref::checked(PyLong_FromLong(code)).get()) < 0) throw PythonError{};
    return table.release();
  }();
  PyObject* code = PyDict_GetItem(codes, kind);
  if (!code) raise(PyExc_TypeError, "unknown kind of source: %R", kind);
  return PyLong_AsLong(code);
}

int code_of_guard(PyObject* guard) {
  static auto& codes = *[] {
    auto* table = new std::vector<std::pair<PyObject*, int>>;
    for (auto [name, code] : Names{
             {"TypeIs", int(Code::TypeIs)}, {"Is", int(Code::Is)}, {"Equals", int(Code::Equals)},
             {"Length", int(Code::Length)}, {"Absent", kAbsent}, {"Present", kPresent}, {"IsNot", int(Code::IsNot)},
             {"KeyOrder", int(Code::KeyOrder)}, {"CodeIs", int(Code::CodeIs)}, {"Same", int(Code::Same)},
             {"TensorMatches", int(Code::TensorMatches)}, {"Distinct", int(Code::Distinct)}, {"Holds", int(Code::Holds)}})
      table->emplace_back(Ref::checked(PyObject_GetAttrString(bindings.guards, name)).release(), code);
    return table;
  }();
  for (auto [kind, code] : codes)
    if (kind == as_object(Py_TYPE(guard))) return code;
  raise(PyExc_TypeError, "expected a guard, not %s", Py_TYPE(guard)->tp_name);
}

// Getset descriptors that only return a pointer field, or None for null. Read as fields, they can be stamped.
Py_ssize_t offset_behind_getset(PyObject* descriptor) {
  const struct {
    PyTypeObject* owner;
    const char* name;
    size_t offset;
  } known[] = {{&PyFunction_Type, "__code__", offsetof(PyFunctionObject, func_code)},
               {&PyFunction_Type, "__defaults__", offsetof(PyFunctionObject, func_defaults)},
               {&PyFunction_Type, "__kwdefaults__", offsetof(PyFunctionObject, func_kwdefaults)},
               {&PyFunction_Type, "__name__", offsetof(PyFunctionObject, func_name)},
               {&PyFunction_Type, "__qualname__", offsetof(PyFunctionObject, func_qualname)},
               {&PyType_Type, "__mro__", offsetof(PyTypeObject, tp_mro)}};
  for (const auto& field : known)
    if (PyDescr_TYPE(descriptor) == field.owner && !PyUnicode_CompareWithASCIIString(PyDescr_NAME(descriptor), field.name))
      return field.offset;
  return 0;
}

class Compiler {
 public:
  explicit Compiler(Program& program) : program_(program) { program.exported.push_back(false); }

  void compile(PyObject* guards, PyObject* reads) {
    Items all_guards(guards), all_reads(reads);
    slots_.reserve(2 * all_guards.size());
    for (PyObject* guard : all_guards) add_guard(guard), ++blame_;
    for (PyObject* source : all_reads) program_.reads.push_back(exported(source)), ++blame_;
    program_.read_sources = keep(std::move(all_reads.tuple));
    schedule(work_, program_);
    program_.frame = std::make_unique<Frame>(work_.steps.size());
    program_.knowledge.resize(work_.steps.size());
  }

 private:
  PyObject* keep(Ref object) { return program_.owned.emplace_back(std::move(object)).get(); }

  Pin keep_weak(Ref weak) { return {program_.weak_pins.emplace_back(keep(std::move(weak))), true}; }

  // An object as a source holds it.
  Pin keep_held(Ref held) {
    return as_object(Py_TYPE(held.get())) == bindings.pin_type ? keep_weak(std::move(held)) : Pin{keep(std::move(held)), false};
  }

  Pin pin(Ref object) {
    if (!PyType_SUPPORTS_WEAKREFS(Py_TYPE(object.get())) || PyCode_Check(object.get())) return {keep(std::move(object)), false};
    return keep_weak(Ref::checked(PyWeakref_NewRef(object.get(), nullptr)));
  }

  static void set_pin(Op& op, Pin pin) { op.object = pin.held, op.flag = pin.weak; }

  static void require_source(PyObject* source) {
    if (!PyObject_TypeCheck(source, reinterpret_cast<PyTypeObject*>(bindings.source_type)))
      raise(PyExc_TypeError, "expected a source, not %s", Py_TYPE(source)->tp_name);
  }

  // Not recursive in the base, because a chain can be as long as a linked list.
  Slot slot_of(PyObject* source) {
    if (auto found = slots_.find(source); found != slots_.end()) return found->second;
    require_source(source);
    const size_t outer = pending_.size();
    Slot slot = kValues;
    for (Ref next = Ref::borrow(source); next.get() != Py_None;) {
      if (auto found = slots_.find(next.get()); found != slots_.end()) {
        slot = found->second;
        break;
      }
      pending_.push_back(keep(std::move(next)));
      next = ATTRIBUTE(pending_.back(), "base");
    }
    while (pending_.size() > outer) {
      PyObject* next = pending_.back();
      pending_.pop_back();
      // The key of a lookup may have descended from this very chain.
      auto found = slots_.find(next);
      slot = found != slots_.end() ? found->second : add_step(step_of(next, slot));
      slots_.emplace(next, slot);
    }
    return slot;
  }

  Slot exported(PyObject* source) {
    Slot slot = slot_of(source);
    program_.exported[slot] = true;
    return slot;
  }

  Slot add_step(Op step) {
    step.output = work_.steps.size();
    work_.steps.push_back(step);
    program_.exported.push_back(false);
    return step.output;
  }

  // The namespace of a Global or the cell of a Cell, as a root that all sources in it share.
  Slot container_slot(Ref container) {
    if (auto found = containers_.find(container.get()); found != containers_.end()) return found->second;
    Op root = op_on(Code::Constant, kValues);
    root.object = keep(std::move(container));
    return containers_[root.object] = add_step(root);
  }

  Op op_on(Code code, Slot input) const {
    Op op{code};
    op.input = input;
    op.blame = blame_;
    return op;
  }

  Op step_of(PyObject* source, Slot base) {
    int code = code_of_step(ATTRIBUTE(source, "kind").get());
    Ref operand = ATTRIBUTE(source, "operand");
    if (code == kCell) return op_on(Code::Contents, container_slot(std::move(operand)));
    if (code == kGlobal) {
      base = container_slot(std::move(operand));
      operand = Ref::checked(PySequence_GetItem(ATTRIBUTE(source, "arguments").get(), 1));
      code = int(Code::Entry);
    }
    Op op = op_on(Code(code), base);
    switch (op.code) {
      case Code::Local: case Code::Item: case Code::KeyAt: case Code::ValueAt: case Code::Size: case Code::Stride:
        op.number = as_index(operand.get());
        break;
      case Code::ClassAttribute:
        if (!PyUnicode_CheckExact(operand.get())) raise(PyExc_TypeError, "a class attribute's name must be a str, not %R", operand.get());
        [[fallthrough]];
      case Code::Entry: case Code::Member:
        op.number = hash_of(operand.get());
        op.object = keep(std::move(operand));
        break;
      case Code::Constant: set_pin(op, keep_held(std::move(operand))); break;
      case Code::Probe: case Code::Query: op.number = add_call(operand.get()); break;
      case Code::Lookup:
        op.number = exported(operand.get());
        program_.exported[base] = true;
        break;
      case Code::Getter: set_field(op, operand.get()); break;
      default: break;
    }
    return op;
  }

  size_t add_call(PyObject* data) {
    Call call{keep(ATTRIBUTE(data, "reader")), {}};
    for (PyObject* held : Items(ATTRIBUTE(data, "held").get())) call.arguments.push_back(keep_held(Ref::borrow(held)));
    program_.calls.push_back(std::move(call));
    return program_.calls.size() - 1;
  }

  void set_field(Op& op, PyObject* descriptor) {
    if (Py_IS_TYPE(descriptor, &PyMemberDescr_Type)) {
      const PyMemberDef* member = reinterpret_cast<PyMemberDescrObject*>(descriptor)->d_member;
      if (member->type == T_OBJECT || member->type == T_OBJECT_EX) op.number = member->offset;
      op.flag = member->type == T_OBJECT;
    } else if (Py_IS_TYPE(descriptor, &PyGetSetDescr_Type)) {
      op.number = offset_behind_getset(descriptor);
      op.flag = true;
    }
    if (op.number) op.code = Code::Pointer;
    op.object = keep(op.number ? Ref::borrow(as_object(PyDescr_TYPE(descriptor)))
                               : Ref::checked(PyObject_CallOneArg(bindings.getter_of, descriptor)));
  }

  void add_guard(PyObject* guard) {
    const int code = code_of_guard(guard);
    if (code == int(Code::TypeIs) || code == int(Code::Is)) return add_pinned(guard, Code(code));
    program_.records.push_back({keep(Ref::borrow(guard)), nullptr, nullptr, {}});
    if (code == int(Code::Same) || code == int(Code::Distinct) || code == int(Code::Holds)) return add_relation(guard, Code(code));
    Ref source = ATTRIBUTE(guard, "source");
    if (code == kAbsent) return add_absent(source.get());
    Slot slot = slot_of(source.get());
    if (code != kPresent) add_test(guard, op_on(Code(code), slot));
  }

  // The guard itself is not kept, because it holds its object strongly.
  void add_pinned(PyObject* guard, Code code) {
    Ref source = ATTRIBUTE(guard, "source");
    Ref object = code == Code::TypeIs ? ATTRIBUTE(guard, "cls") : ATTRIBUTE(guard, "obj");
    if (code == Code::TypeIs && !PyType_Check(object.get()))
      raise(PyExc_TypeError, "TypeIs needs a class, not an instance of %s", Py_TYPE(object.get())->tp_name);
    Op op = op_on(code, slot_of(source.get()));
    set_pin(op, pin(std::move(object)));
    work_.tests.push_back(op);
    program_.records.push_back({nullptr, as_object(Py_TYPE(guard)), source.get(), op.pin()});
  }

  void add_absent(PyObject* source) {
    require_source(source);
    Ref base = ATTRIBUTE(source, "base");
    Op op = step_of(source, base.get() == Py_None ? kValues : slot_of(base.get()));
    op.absent = true;
    work_.tests.push_back(op);
  }

  void add_test(PyObject* guard, Op op) {
    switch (op.code) {
      case Code::IsNot: op.object = keep(ATTRIBUTE(guard, "singleton")); break;
      case Code::Equals: require_immutable(op.object = keep(ATTRIBUTE(guard, "value"))); break;
      case Code::KeyOrder: require_immutable(op.object = keep(Items(ATTRIBUTE(guard, "keys").get()).tuple)); break;
      case Code::Length: op.number = as_index(ATTRIBUTE(guard, "n").get()); break;
      case Code::CodeIs:
        op.object = keep(ATTRIBUTE(guard, "code"));
        if (!PyCode_Check(op.object)) raise(PyExc_TypeError, "CodeIs needs a code object, not %s", Py_TYPE(op.object)->tp_name);
        break;
      default: op.number = add_tensor(guard);
    }
    work_.tests.push_back(op);
  }

  size_t add_tensor(PyObject* guard) {
    TensorPattern pattern{};
    pattern.kind = keep(ATTRIBUTE(guard, "kind"));
    pattern.laid_out = PyType_Check(pattern.kind) && is_laid_out_type(reinterpret_cast<PyTypeObject*>(pattern.kind));
    if (!pattern.laid_out && !as_bool(Ref::checked(PyObject_CallOneArg(bindings.is_tensor_type, pattern.kind)).get()))
      raise(PyExc_TypeError, "%R is not a tensor type: see graphlift_sources.register_tensor_type", pattern.kind);
    pattern.dtype = keep(ATTRIBUTE(guard, "dtype"));
    pattern.device = keep(ATTRIBUTE(guard, "device"));
    pattern.requires_grad = as_bool(ATTRIBUTE(guard, "requires_grad").get());
    Ref inference = ATTRIBUTE(guard, "inference");
    pattern.inference = inference.get() == Py_None ? -1 : as_bool(inference.get());
    Items sizes(ATTRIBUTE(guard, "sizes").get()), strides(ATTRIBUTE(guard, "strides").get());
    if (sizes.size() != strides.size())
      raise(PyExc_ValueError, "TensorMatches has %zu sizes but %zu strides", sizes.size(), strides.size());
    for (const Items* extents : {&sizes, &strides})
      for (PyObject* extent : *extents) pattern.extents.push_back(extent == Py_None ? kAnyExtent : as_index(extent));
    program_.tensors.push_back(std::move(pattern));
    return program_.tensors.size() - 1;
  }

  void add_relation(PyObject* guard, Code code) {
    Relation relation{op_on(code, kValues), {}};
    if (code == Code::Same) {
      relation.slots = {slot_of(ATTRIBUTE(guard, "a").get()), slot_of(ATTRIBUTE(guard, "b").get())};
    } else if (code == Code::Distinct) {
      for (PyObject* source : Items(ATTRIBUTE(guard, "apart_from").get())) relation.slots.push_back(slot_of(source));
      const size_t apart = relation.slots.size();
      for (PyObject* source : Items(ATTRIBUTE(guard, "sources").get())) relation.slots.push_back(slot_of(source));
      relation.op.number = program_.distinct.size();
      program_.distinct.push_back({relation.slots, apart, {}});
    } else {
      relation.op.flag = as_bool(ATTRIBUTE(guard, "expected").get());
      relation.op.number = add_expression(ATTRIBUTE(guard, "expression").get(), relation.slots);
    }
    work_.relations.push_back(std::move(relation));
  }

  size_t add_expression(PyObject* expression, std::vector<Slot>& slots) {
    std::vector<Term> terms;
    for (PyObject* lowered : Items(Ref::checked(PyObject_CallOneArg(bindings.lower, expression)).get())) {
      Term term{};
      if (PyTuple_Check(lowered)) {
        term.object = keep(Ref::borrow(PyTuple_GET_ITEM(lowered, 0)));
        for (Py_ssize_t i = 1; i < PyTuple_GET_SIZE(lowered); ++i) term.operands.push_back(as_index(PyTuple_GET_ITEM(lowered, i)));
      } else if (PyLong_Check(lowered) || PyFloat_Check(lowered)) {
        term.object = keep(Ref::borrow(lowered));
      } else {
        slots.push_back(term.slot = exported(lowered));
      }
      terms.push_back(std::move(term));
    }
    program_.expressions.push_back(std::move(terms));
    return program_.expressions.size() - 1;
  }

  Program& program_;
  Unscheduled work_;
  std::unordered_map<PyObject*, Slot> slots_, containers_;
  std::vector<PyObject*> pending_;
  uint32_t blame_ = 0;
};

}  // namespace

std::unique_ptr<Program> compile(PyObject* guards, PyObject* reads) {
  auto program = std::make_unique<Program>();
  Compiler(*program).compile(guards, reads);
  return program;
}

}  // namespace graphlift
