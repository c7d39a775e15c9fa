"""Moving to the GPU and back, sharing memory with other libraries, and what goes wrong there."""

import copy
import pickle

import cupy
import numpy as np
import pytest

import nnlite
import nnlite.nn.functional as F
from nnlite import nn
from tests.cuda import machine


def on_gpu(*shape):
    return nnlite.ones(*shape, device="cuda")


def test_what_nnlite_cuda_tells():
    cuda = nnlite.cuda
    assert (cuda.is_available(), cuda.device_count(), cuda.current_device()) == (True, 1, 0)
    assert cuda.get_device_name(0) in cuda.describe() and cupy.__version__ in cuda.describe()
    before, x = cuda.memory_allocated(), on_gpu(1 << 20)
    free, total = cuda.mem_get_info()
    assert cuda.memory_allocated() - before == x.array.nbytes <= total - free
    del x
    held = cupy.get_default_memory_pool().total_bytes()
    cuda.empty_cache()
    assert cupy.get_default_memory_pool().total_bytes() < held


def test_a_seed_gives_the_same_draws():
    def draws(device):
        nnlite.manual_seed(5)
        layer, x = nn.Linear(3, 2, device=device), nnlite.randn(4, device=device)
        return [t.tolist() for t in (layer.weight, x, nnlite.randperm(5, device=device))]

    assert draws("cuda") == draws("cpu")


def test_a_model_moves_with_its_gradients_and_keeps_its_parameters():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    model(nnlite.randn(3, 2)).sum().backward()
    weight = model[0].weight
    assert model.to("cuda") is model and model[0].weight is weight

    def devices():
        return {str(x.device) for x in [*model.parameters(), *model.buffers(), weight.grad]}

    assert devices() == {"cuda:0"}
    model.cpu()
    assert devices() == {"cpu"}


def test_a_gradient_crosses_back():
    x = nnlite.tensor([1.0, 2.0], requires_grad=True)
    y = x.cuda()
    assert y.cuda() is y and y.to("cuda:0") is y
    y.square().cpu().sum().backward()
    assert (x.grad.tolist(), x.grad.is_cuda) == ([2, 4], False)
    assert repr(y.detach()) == "tensor([1., 2.], device='cuda:0')"


def test_copies_and_files_keep_the_device_unless_told(tmp_path):
    x = nnlite.arange(6.0, device="cuda").reshape(2, 3).T
    nnlite.save({"x": x}, path := tmp_path / "x.safetensors")
    for same in (copy.deepcopy(x), pickle.loads(pickle.dumps(x)), nnlite.load(path)["x"]):
        assert same.is_cuda and same.tolist() == x.tolist()
    assert nnlite.load(path, map_location="cpu")["x"].numpy().tolist() == x.tolist()


@pytest.mark.parametrize("take", [nnlite.as_tensor, nnlite.from_dlpack])
@pytest.mark.parametrize("give", [cupy.asarray, cupy.from_dlpack])
def test_arrays_cross_with_no_copy(take, give):
    array = cupy.arange(6, dtype=np.float32).reshape(2, 3).T
    back = give(take(array))
    assert (back.data.ptr, back.strides, back.dtype) == (array.data.ptr, array.strides, array.dtype)


def test_pinned_memory_is_the_hosts():
    class Pinned(np.ndarray):
        def __dlpack_device__(self):
            return 3, 0

    array = np.zeros(2)
    assert np.shares_memory(nnlite.from_dlpack(array.view(Pinned)).numpy(), array)


@pytest.mark.parametrize("take", [nnlite.as_tensor, nnlite.tensor, lambda x: on_gpu(2) + x])
def test_an_array_from_a_second_card_is_refused(take):
    own = cupy.ones(2, np.float32)
    memory = cupy.cuda.UnownedMemory(own.data.ptr, own.nbytes, own, device_id=1)
    with pytest.raises(RuntimeError, match="on cuda:1, expected cuda:0"):
        take(cupy.ndarray(2, np.float32, cupy.cuda.MemoryPointer(memory, 0)))


def test_pytorch_shares_memory_on_the_gpu():
    if not machine.has_gpu() or not (torch := pytest.importorskip("torch")).cuda.is_available():
        pytest.skip("needs PyTorch on a GPU")
    x = on_gpu(3)
    nnlite.from_dlpack(torch.from_dlpack(x).mul_(2)).add_(1)
    assert x.tolist() == [3, 3, 3]


def test_numbers_and_numpy_arrays_follow_the_tensor():
    x = on_gpu(2, 2)
    assert ((x + np.ones(2)) * nnlite.tensor(2.0)).tolist() == [[4, 4], [4, 4]]
    assert F.cross_entropy(x, np.array([0, 1])).item() == pytest.approx(np.log(2))
    assert x[nnlite.tensor([1])].is_cuda


@pytest.mark.parametrize(
    "mixed",
    [
        lambda gpu, cpu: gpu + cpu,
        lambda gpu, cpu: cpu @ gpu,
        lambda gpu, cpu: nnlite.cat([cpu, gpu]),
        lambda gpu, cpu: nn.Linear(2, 2).cuda()(cpu),
        lambda gpu, cpu: nn.Linear(2, 2)(gpu),
        lambda gpu, cpu: nn.LSTM(2, 2).cuda()(cpu),
        lambda gpu, cpu: nn.Embedding(2, 2).cuda()(cpu.long()),
        lambda gpu, cpu: F.cross_entropy(gpu, cpu[0].long()),
        lambda gpu, cpu: F.mse_loss(gpu, cpu),
    ],
)
def test_mixed_devices_are_refused(mixed):
    with pytest.raises(RuntimeError, match=r"on cuda:0 and on cpu.*\.to\(device\)"):
        mixed(on_gpu(2, 2), nnlite.ones(2, 2))


@pytest.mark.parametrize("read", [nnlite.Tensor.numpy, np.asarray])
def test_numpy_is_not_handed_a_hidden_copy(read):
    with pytest.raises(TypeError, match=r"on cuda:0. Call .cpu\(\) first"):
        read(on_gpu(2))


@pytest.mark.parametrize("use", [nnlite.ones(1).to, nn.Linear(1, 1).to, nnlite.cuda.synchronize])
def test_a_second_gpu_is_refused(use):
    with pytest.raises(RuntimeError, match=r"got 'cuda:1'.*CUDA_VISIBLE_DEVICES=1"):
        use("cuda:1")


def test_running_out_of_memory_says_what_to_do():
    wide = on_gpu(1).expand(1 << 40)
    with pytest.raises(MemoryError, match=r"4,398,046,511,104 bytes.*smaller batch"):
        wide.exp()
    assert on_gpu(2).sum().item() == 2
