"""A program for `nnlite run`, which reaches for names in every way. Its last line fails."""

import importlib.metadata
import importlib.util
import io
import pickle

import pytest
import torch._dynamo.config
import torch._inductor.config
import torch.backends.cudnn as cudnn
import torch.backends.mps
import torch.distributed as dist
import torch.nn.functional as F
import torch.onnx
import torch.utils.data.distributed
import torchvision.transforms.functional
from einops import rearrange
from einops.layers.torch import Reduce
from tensorboardX.x2num import make_np
from torch.autograd.gradcheck import gradcheck
from torch.cuda.amp import autocast
from torch.jit.annotations import List
from torch.utils.data.dataloader import DataLoader
from torchvision import transforms

import nnlite

assert F is nnlite.nn.functional and cudnn is nnlite.backends.cudnn
assert DataLoader is nnlite.data.DataLoader and transforms is nnlite.vision.transforms
assert torch.zeros(1, dtype=torch.bfloat16).dtype == nnlite.bfloat16
assert torch.autograd.gradcheck is gradcheck and autocast is nnlite.cuda.amp.autocast
assert torchvision.datasets is nnlite.vision.datasets and torch.hub is nnlite.hub
assert torch.Tensor is nnlite.Tensor and importlib.util.find_spec("torch.optim")

assert torch.__version__ >= "2.8" and torch.__version__ > (1, 13) and torch.__version__ < "10"
assert importlib.metadata.version("torch") == torch.__version__ != nnlite.__version__
assert List[int] and torch._dynamo.disable(len) is len and not torch.onnx.is_in_onnx_export()
assert torch.version.cuda is None

starred = {}
exec("from torch import *", starred)
assert "zeros" in starred and not {"data", "train", "random", "vision"} & starred.keys()

assert not hasattr(torch, "fft") and not hasattr(torch, "train") and not hasattr(F, "nothing")
for statement, kind, words in [
    ("torch.nothing", AttributeError, "nnlite does not have torch.nothing"),
    ("torch.complex64", AttributeError, "leaves out complex numbers"),
    ("torch.jit.trace", AttributeError, "leaves out TorchScript"),
    ("nnlite.fft", AttributeError, "leaves out FFT"),
    ("from torch import fft", ModuleNotFoundError, "leaves out FFT"),
    ("import torch.ao.quantization", ModuleNotFoundError, "leaves out quantisation"),
    ("import torch.nn.quantized", ModuleNotFoundError, "leaves out quantisation"),
    ("import torchvision.nothing", ModuleNotFoundError, "nnlite does not have torchvision.nothing"),
    ("from torch.nn import Nothing", ImportError, "nnlite"),
    ("torch.nn.parallel.DistributedDataParallel(None)", NotImplementedError, "no process group"),
    ("dist.get_rank()", ValueError, "not initialized"),
    ("dist.init_process_group('gloo', rank=0, world_size=2)", NotImplementedError, "mpiexec"),
]:
    with pytest.raises(kind, match=words):
        exec(statement)

assert dist.is_available() and not dist.is_initialized()
dist.init_process_group("gloo", rank=0, world_size=1)
x, gathered = torch.arange(6.0), [torch.zeros(6)]
dist.all_reduce(x, op=dist.ReduceOp.SUM)
dist.all_gather(gathered, x)
assert (dist.get_rank(), dist.get_world_size(), gathered[0].tolist()) == (0, 1, [*range(6)])
assert torch.nn.parallel.DistributedDataParallel(torch.nn.ReLU())(x - 4).sum() == 1
dist.destroy_process_group()
assert not dist.is_initialized()

file = io.BytesIO()
torch.save(torch.get_rng_state(), file)
drawn = torch.rand(3)
torch.set_rng_state(torch.load(io.BytesIO(file.getvalue())).cpu())
torch.testing.assert_close(torch.rand(3), drawn)

assert x.dtype.is_floating_point and not torch.long.is_floating_point
assert torch.clamp_(torch.selu(x), 0, 1).max() == 1
assert torch.range(0, 2).tolist() == [0, 1, 2] and torch.typename(x) == "torch.FloatTensor"
assert torch._foreach_add([x, x], [1, x], alpha=2)[1].equal(3 * x)
flat = torch._utils._flatten_dense_tensors([x[:2], x.view(2, 3)])
assert torch._utils._unflatten_dense_tensors(flat, [x[:2], x.view(2, 3)])[1].equal(x.view(2, 3))
assert make_np(torch.nn.Parameter(x)).tolist() == pickle.loads(pickle.dumps(x)).tolist()
torch.save([torch.nn.Linear(2, 2), torch.nn.Parameter(x)], file := io.BytesIO())
layer, weight = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
assert type(layer.weight) is type(weight) is nnlite.nn.Parameter
assert f"{x.shape} {x[:1].double()}" == "torch.Size([6]) tensor([0.], dtype=torch.float64)"
assert Reduce("a b -> a", "max")(rearrange(x, "(a b) -> a b", a=2)).tolist() == [2, 5]
x.stft()
