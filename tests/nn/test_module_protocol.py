"""What subclasses override and programs reach into. Each story runs on both engines."""

import copy
import gc
import importlib
import multiprocessing
import pickle
import sys
import weakref

import pytest

import nnlite
from nnlite import nn

STORIES = []


def story(function):
    STORIES.append(function)
    return function


def weight(e, *values):
    return e.nn.Parameter(e.tensor([float(x) for x in values]))


def values(state):
    return [(key, x.tolist() if hasattr(x, "tolist") else x) for key, x in state.items()]


def scaler(e, factor):
    layer = e.nn.Linear(1, 1, bias=False)
    e.nn.init.constant_(layer.weight, factor)
    return layer


@story
def order_of_parts(e):
    m = e.nn.Module()
    m.late, m.child = None, None
    m.register_parameter("reserved", None)
    m.register_buffer("promoted", e.ones(1))
    m.register_buffer("kept", None)
    m.add_module("slot", None)
    m.a, m.b, m.other = weight(e, 1), weight(e, 2), scaler(e, 1)
    m.register_buffer("last", e.ones(1))
    m.late, m.reserved, m.promoted, m.kept = weight(e, 3), weight(e, 4), weight(e, 5), e.ones(1)
    m.child, m.slot, m.a = scaler(e, 2), scaler(e, 3), None
    m.a = weight(e, 6)
    del m.b
    m.b = weight(e, 7)
    return values(m.state_dict()), list(m._parameters), list(m._buffers), list(m._modules)


@story
def buffers_as_attributes(e):
    m = e.nn.Module()
    m.kept, m.cache = e.nn.Buffer(e.arange(2)), e.nn.Buffer(e.ones(1), persistent=False)
    return values(m.state_dict()), [(name, x.element_size()) for name, x in m.named_buffers()]


@story
def a_batch_norm_saved_before_it_counted_batches(e):
    state = {k: x for k, x in e.nn.BatchNorm1d(1).state_dict().items() if "batches" not in k}
    return repr(e.nn.BatchNorm1d(1).load_state_dict(state))


@story
def layers_built_on_the_private_bases(e):
    class Summed(e.nn.modules.loss._Loss):
        pass

    pair, bases = e.nn.modules.utils._pair, e.nn.modules
    conv = bases.conv._ConvNd(
        1, 2, pair(3), pair(1), pair(0), pair(1), False, pair(0), 1, True, "zeros"
    )
    layers = e.nn.BatchNorm2d(1), e.nn.InstanceNorm2d(1)
    kinds = [isinstance(layer, bases.batchnorm._BatchNorm) for layer in layers]
    names = e.nn.LSTM(1, 2, bias=False, bidirectional=True, proj_size=1)._all_weights
    return Summed(False).reduction, repr(conv), kinds, names


@story
def less_usual_helpers(e):
    rnn = e.nn.utils.rnn
    sequences = rnn.unpack_sequence(rnn.pack_sequence([e.arange(1), e.arange(3)], False))
    filters, sparse = e.nn.init.dirac_(e.ones(6, 2, 3, 2), 2), e.nn.init.sparse_(e.ones(5, 3), 0.3)
    mask, order = e.nn.Transformer.generate_square_subsequent_mask(2), e.tensor([2, 0, 1])
    found = *sequences, filters, (sparse == 0).sum(0), mask, rnn.invert_permutation(order)
    return [x.tolist() for x in found], e.nn.init._calculate_fan_in_and_fan_out(filters)


@story
def a_hard_gumbel_softmax(e):
    logits = weight(e, 0, 90, 0)
    y = e.nn.functional.gumbel_softmax(logits, hard=True)
    return y.tolist(), y.requires_grad


@story
def writing_to_the_tables(e):
    m = e.nn.Sequential(scaler(e, 2), scaler(e, 3))
    m._modules["extra"] = scaler(e, 5)
    m._modules["0"] = scaler(e, 7)
    m._modules.pop("1")
    source = weight(e, 11)
    m.extra._parameters["weight"] = source[None] * 2
    m._buffers["count"] = e.zeros(1)
    m(e.ones(1)).backward()
    m._modules = dict(reversed(m._modules.items()))
    return values(m.state_dict()), source.grad.item(), m[0] is m.extra, hasattr(m, "1"), len(m)


@story
def a_clone_made_by_hand(e):
    original = scaler(e, 2)
    clone = original.__new__(type(original))
    clone.__dict__ = original.__dict__.copy()
    clone._parameters = clone._parameters.copy()
    clone._parameters["weight"] = original.weight * 3
    clone.added = weight(e, 1)
    return values(original.state_dict()), values(clone.state_dict()), clone(e.ones(1)).item()


@story
def overrides_of_a_child(e):
    calls = []

    class Child(e.nn.Module):
        _version = 3

        def __init__(self):
            super().__init__()
            self.w, self.note = weight(e, 1), "first"

        def state_dict(self, *args, **kwargs):
            calls.append(kwargs["prefix"])
            return super().state_dict(*args, **kwargs)

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "old"] = destination.pop(prefix + "w") * 2

        def _load_from_state_dict(self, state, prefix, metadata, *rest):
            state[prefix + "w"] = state.pop(prefix + "old")
            super()._load_from_state_dict(state, prefix, metadata, *rest)
            calls.append((metadata["version"], self.w.item()))

        def get_extra_state(self):
            return {"note": self.note}

        def set_extra_state(self, state):
            self.note = state["note"] + " again"

        def _apply(self, fn):
            calls.append(fn(e.ones(1)).element_size())
            return super()._apply(fn)

    m = e.nn.Sequential(Child())
    state = m.state_dict()
    return repr(m.double().load_state_dict(state)), values(state), calls, m[0].note


@story
def state_hooks(e):
    m, calls = e.nn.Sequential(scaler(e, 2)), []
    m[0].register_state_dict_pre_hook(lambda module, prefix, keep: calls.append(prefix))
    m[0].register_state_dict_post_hook(lambda module, state, at, _: state.update({at + "x": 1}))
    m[0].register_load_state_dict_pre_hook(lambda module, state, *_: calls.append(list(state)))
    m[0]._register_load_state_dict_pre_hook(lambda state, at, *_: state.pop(at + "weight"))
    m.register_load_state_dict_post_hook(lambda module, keys: keys.missing_keys.append("y"))
    return repr(m.load_state_dict(m.state_dict(), strict=False)), calls


@story
def assigning_a_state(e):
    m, other = e.nn.BatchNorm1d(1), e.nn.BatchNorm1d(1).double()
    m.bias.requires_grad = False
    m.load_state_dict(other.state_dict(), assign=True)
    e.nn.init.constant_(other.weight, 5)
    other.running_mean.fill_(7)
    kinds = [(type(x).__name__, x.requires_grad, x.element_size()) for x in m.parameters()]
    return values(m.state_dict()), kinds


@story
def conversions(e):
    given = e.ones(2)
    m = e.nn.BatchNorm1d(2)
    m.register_buffer("given", given)
    sizes = []
    for convert in (m.half, m.double, lambda: m.type(e.float32), lambda: m.to(memory_format=None)):
        sizes.append([x.element_size() for x in [*convert().state_dict().values(), given]])
    return sizes


@story
def paths(e):
    m = e.nn.ModuleDict({"a": e.nn.Sequential(scaler(e, 2), e.nn.BatchNorm1d(1))})
    m.set_submodule("a.0", scaler(e, 3))
    for get, path in [(m.get_submodule, "a.2"), (m.get_parameter, "a.0"), (m.get_buffer, "a.0.x")]:
        with pytest.raises(AttributeError):
            get(path)
    found = m.get_parameter("a.0.weight").item(), m.get_buffer("a.1.running_var").item()
    return found, m.get_submodule("") is m, m.get_submodule("a.1") is m.a[1]


@story
def forward_hooks(e):
    class Join(e.nn.Module):
        def forward(self, text, end=""):
            return text + end

    m, seen = Join(), []
    m.register_forward_pre_hook(lambda m, args, kw: (args, {"end": "!"}), with_kwargs=True)
    m.register_forward_hook(lambda m, args, kw, out: out + kw["end"], with_kwargs=True)
    m.register_forward_hook(lambda m, args, out: out + "?", prepend=True)
    m.register_forward_hook(lambda m, args, out: seen.append(out), always_call=True)
    with pytest.raises(TypeError):
        m(1)
    return m("a"), seen


@story
def backward_hooks(e):
    class Pair(e.nn.Module):
        def forward(self, a, label, b):
            return a * b, label, a + b

    def note(module, *groups):
        seen.append([[g if g is None else g.tolist() for g in group] for group in groups])

    m, first, seen = Pair(), scaler(e, 2), []
    m.register_full_backward_pre_hook(lambda m, out: (out[0] * 10, None, out[2]))
    m.register_full_backward_hook(lambda m, into, out: (into[0] + 1, None, into[2]))
    m.register_full_backward_hook(note, prepend=True)
    first.register_full_backward_hook(note)
    b = weight(e, 5)
    product, label, total = m(first(e.ones(1)), "text", b)
    (product + 3 * total).backward()
    return seen, label, b.grad.item(), first.weight.grad.item()


@story
def guided_backpropagation(e):
    m = e.nn.Sequential(e.nn.Tanh(), e.nn.ReLU())
    m[1].register_backward_hook(lambda m, into, out: (into[0].clamp(min=0),))
    x = weight(e, 30, 1e-9, 1e-9, -1)
    m(x).backward(e.tensor([1.0, 2, -3, 4]))
    return x.grad.tolist()


@story
def older_backward_hooks_beside_layers_that_edit_in_place(e):
    m, seen = e.nn.Sequential(scaler(e, 2), e.nn.ReLU(inplace=True), scaler(e, 3)), []
    for layer in m[:2]:
        layer.register_backward_hook(lambda m, into, out: seen.append(out[0].tolist()))
    x = e.tensor([[1.0], [-1]], requires_grad=True)
    m(x).sum().backward()
    return seen, x.grad.tolist()


@story
def paths_that_programs_import(e):
    def found(path):
        home, _, name = f"{e.__name__}.nn.{path}".rpartition(".")
        return getattr(importlib.import_module(home), name)

    with found("attention.sdpa_kernel")(found("attention.SDPBackend").MATH):
        assert found("common_types._size_2_t")
    paths = """utils.weight_norm.weight_norm utils.spectral_norm.SpectralNorm parameter.Parameter
    modules.module.Module modules.activation.MultiheadAttention modules.container.ModuleList
    parallel.distributed.DistributedDataParallel parallel.data_parallel.DataParallel"""
    return [found(path).__name__ for path in paths.split()], callable(e.nn.utils.weight_norm)


@story
def printing(e):
    class Wordy(e.nn.Module):
        def extra_repr(self):
            return "a=1\nb=2"

    m = e.nn.ModuleDict({"list": e.nn.ModuleList([Wordy(), Wordy(), e.nn.Tanh()]), "none": None})
    m["empty"] = e.nn.ModuleList()
    m["row"] = e.nn.Sequential(e.nn.Linear(1, 2)) * 2 + e.nn.Sequential(Wordy())
    return repr(m)


@story
def a_parameter_dict(e):
    box = e.nn.ParameterDict({"z": weight(e, 1), "a": e.ones(2)})
    box.update([("m", weight(e, 3)), ("b", weight(e, 4))])
    box |= e.nn.ParameterDict({"c": weight(e, 5)})
    taken = box.pop("m").item(), box.popitem()[0], box.get("y", 7), box.setdefault("z").item()
    return values(box.state_dict()), values(box.copy()), taken, [*reversed(box)], "m" in box


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tell", STORIES)
def test_it_goes_as_in_pytorch(tell):
    assert tell(nnlite) == tell(pytest.importorskip("torch"))


def test_a_load_that_an_override_stops_is_undone():
    class Fussy(nn.Linear):
        def _load_from_state_dict(self, *args):
            super()._load_from_state_dict(*args)
            raise OSError

    model = nn.Sequential(nn.Linear(1, 1), Fussy(1, 1))
    before = values(model.state_dict())
    for assign in (False, True):
        with pytest.raises(OSError):
            model.load_state_dict({k: x + 1 for k, x in model.state_dict().items()}, assign=assign)
        assert values(model.state_dict()) == before


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_has_its_own_parts(clone):
    model = nn.Sequential(nn.Linear(1, 1))
    assert (len(clone(model).append(nn.ReLU())), len(model)) == (2, 1)


def test_a_module_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        reference = weakref.ref(nn.Linear(1, 1))
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_writes_to_shared_weights():
    model = scaler(nnlite, 2).share_memory()
    assert model.weight.item() == 2
    worker = multiprocessing.get_context("fork").Process(target=model.weight.numpy().fill, args=[5])
    worker.start()
    worker.join()
    assert model.weight.item() == 5


def lines_run(action):
    files = []

    def trace(frame, event, argument):
        files.append(frame.f_code.co_filename)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return files


def test_a_call_without_hooks_runs_none_of_the_base_classes():
    model = nn.Sequential(nn.Identity())
    model.register_forward_hook(print).remove()
    assert not [file for file in lines_run(lambda: model(1)) if "base" in file.split("/")[-2:]]


@pytest.mark.parametrize(
    ("make", "item"),
    [
        (nn.ModuleList, nn.ReLU),
        (nn.ParameterList, lambda: nnlite.ones(1)),
        (lambda: nn.Sequential({"named": nn.ReLU()}), lambda: nn.Linear(1, 1)),
        (lambda: nn.Sequential(*(nn.ReLU() for _ in range(4)))[2:], nn.ReLU),
    ],
)
def test_work_grows_no_faster_than_the_container(make, item):
    def use(count):
        box = make()
        for i in range(count):
            box.append(item())
            box[i] = box[len(box) - 1]
        box.load_state_dict(box.state_dict())

    assert len(lines_run(lambda: use(100))) <= 10 * len(lines_run(lambda: use(10)))
