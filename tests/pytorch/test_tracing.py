"""Tools that record a program: each records the operators or raises, and none their results."""

import gc
import io
import weakref

import numpy as np
import pytest

import opwire
from tests.pytorch.support import (
    BORDER,
    Network,
    assert_close,
    assert_equal,
    assert_like_pytorch,
    conv_inputs,
    remote,
    torch,
    with_gradients,
)
from tests.support.servers import running

make_fx = pytest.importorskip("torch.fx.experimental.proxy_tensor").make_fx


def compiled(function, **options):
    return torch.compile(function, **{"fullgraph": True, "backend": "aot_eager", **options})


def warmed(program, x):
    program(x)
    return program


TRACERS = {
    "make_fx": lambda model, x: make_fx(model)(x),
    "make_fx, before dispatch": lambda model, x: make_fx(model, pre_dispatch=True)(x),
    "export": lambda model, x: torch.export.export(model, (x,), strict=False).module(),
    "strict export": lambda model, x: torch.export.export(model, (x,), strict=True).module(),
    "compile": lambda model, x: warmed(compiled(model), x),
}


class Resize(torch.nn.Module):
    def __init__(self, client):
        super().__init__()
        self.client = client

    def forward(self, x):
        return remote.resize(x, 3, client=self.client)


@pytest.fixture(autouse=True)
def forgetful_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize("trace", TRACERS.values(), ids=TRACERS)
def test_a_traced_program_computes_on_new_inputs(client, trace):
    program = trace(Network(client), torch.ones(2, 2, 6, 7))
    assert_like_pytorch(program, torch.randn(2, 2, 6, 7))


def test_a_trace_on_ones_does_not_give_ones_for_fives(client):
    ones = torch.ones(1, 1, 2, 2)
    assert_close(make_fx(Resize(client))(ones)(5 * ones), torch.full((1, 1, 3, 3), 5.0))


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
def test_a_traced_backward_pass_reads_new_inputs_and_not_the_servers_copies(client, mode):
    def gradients(*tensors):
        y = remote.deform_conv2d(*tensors, client=client)
        return torch.autograd.grad(y.square().sum(), tensors)

    first, second = (list(conv_inputs().values())[:4] for _ in range(2))
    assert_equal(make_fx(gradients, tracing_mode=mode)(*first)(*second), gradients(*second))


@pytest.mark.slow
def test_inductor(client):
    """It checks each result's strides against the fake's. Other operators would cost it C++."""

    def model(x, offset, weight):
        y = remote.resize(remote.pad(x, BORDER, client=client), (6, 7), client=client)
        return remote.deform_conv2d(y, offset, weight, client=client)

    inputs = list(conv_inputs().values())[:3]
    inputs[0] = inputs[0].detach().to(memory_format=torch.channels_last).requires_grad_()
    assert_close(
        with_gradients(compiled(model, backend="inductor")(*inputs), inputs),
        with_gradients(model(*inputs), inputs),
    )


@pytest.mark.parametrize("spell", [np.int64, np.float32, np.array, torch.tensor, float])
def test_compiled_parameters_in_other_spellings(client, spell):
    @torch.compile(backend="eager")
    def padded(x, n):
        return remote.pad(remote.resize(x, n, client=client), BORDER, value=n, client=client)

    x = torch.randn(1, 1, 2, 2)
    for n in (3, 4):
        y = torch.nn.functional.interpolate(x, n, mode="bilinear")
        assert_close(padded(x, spell(n)), torch.nn.functional.pad(y, (2, 1, 1, 2), value=n))


def test_a_symbolic_size_may_be_a_whole_float(client):
    @torch.compile(backend="eager", dynamic=True)
    def halved(x):
        return remote.resize(x, x.shape[2] / 2, client=client)

    assert [halved(torch.ones(1, 1, n, 2)).shape[2] for n in (6, 8)] == [3, 4]
    with pytest.raises(opwire.InvalidArgument, match=r"size is 3\.5"):
        halved(torch.ones(1, 1, 7, 2))


def test_one_compilation_serves_every_size(client):
    program = warmed(
        compiled(Network(client), dynamic=True), torch.ones(4, 2, 6, 7).requires_grad_()
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_like_pytorch(program, torch.randn(5, 2, 9, 8))


def test_export_with_dynamic_sizes(client):
    batch, width = torch.export.Dim("batch"), torch.export.Dim("width", min=5, max=100)
    example, sizes = torch.ones(2, 2, 6, 7), [{0: batch, 3: width}]
    program = torch.export.export(Network(client), (example,), dynamic_shapes=sizes)
    assert_like_pytorch(program.run_decompositions().module(), torch.randn(3, 2, 6, 11))


def test_tracing_with_fake_tensors_calls_no_server(calls, client):
    torch.export.export(Network(client), (torch.ones(2, 2, 6, 7),))
    assert calls == []


def test_jit_trace(client):
    def model(x, offset, weight, index):
        y = remote.deform_conv2d(x, offset, weight, client=client)
        y = remote.resize(remote.pad(y, BORDER, value=2, client=client), 3, client=client)
        return remote.indexing_one_hot(y, index, 1, client=client)

    first, second = ((*list(conv_inputs().values())[:3], torch.randint(6, (2, 3, 3))) for _ in "12")
    file = io.BytesIO()
    torch.jit.save(torch.jit.trace(model, first), file)
    program = torch.jit.load(io.BytesIO(file.getvalue()))
    assert_equal(with_gradients(program(*second), second), with_gradients(model(*second), second))


def test_jit_trace_refuses_a_parameter_that_it_would_freeze(client):
    x = torch.ones(1, 1, 2, 2)
    with pytest.raises(opwire.InvalidArgument, match=r"size .*torch\.jit\.trace"):
        torch.jit.trace(lambda x: remote.resize(x, 2 * x.shape[2], client=client), x)
    with pytest.raises(opwire.InvalidArgument, match=r"value .*torch\.jit\.trace"):
        torch.jit.trace(lambda x: remote.pad(x, BORDER, value=x.max(), client=client), x)


def test_make_fx_refuses_a_parameter_that_it_would_freeze(client):
    with pytest.raises(RuntimeError, match="value out of a tracing tensor"):
        make_fx(lambda x: remote.pad(x, [(1, 1)], value=x.max(), client=client))(torch.ones(2))


def test_onnx_export_refuses(client):
    older = {"dynamo": False} if torch.__version__ >= "2.5" else {}
    with pytest.raises(RuntimeError, match="opwire::resize"):
        torch.onnx.export(Resize(client), (torch.ones(1, 1, 2, 2),), io.BytesIO(), **older)


def test_a_compiled_function_uses_the_clients_that_it_is_given(client):
    @compiled
    def twice(x, first, second):
        return remote.resize(remote.pad(x, BORDER, client=first), 3, client=second)

    x = torch.ones(1, 1, 2, 2)
    spoilt = client.with_options(algorithm={"resize": "unheard-of"})
    assert_equal(twice(x, spoilt, client), twice(x, client, client))
    with pytest.raises(opwire.InvalidArgument, match="unheard-of"):
        twice(x, client, spoilt)


def test_a_client_made_inside_a_compiled_function(client):
    @torch.compile(backend="aot_eager")
    def resized(x, algorithm):
        return remote.resize(x, 3, client=client.with_options(algorithm={"resize": algorithm}))

    x = torch.randn(1, 1, 2, 2)
    assert_close(resized(x, "naive"), Resize(client)(x))
    with pytest.raises(opwire.InvalidArgument, match="unheard-of"):
        resized(x, "unheard-of")


@pytest.mark.parametrize("trace", [*TRACERS.values(), torch.jit.trace], ids=[*TRACERS, "jit"])
def test_a_program_keeps_a_client_that_nothing_else_holds(trace, monkeypatch):
    x = torch.ones(1, 1, 2, 2)
    with running() as other, running() as server:
        monkeypatch.setenv("OPWIRE_ADDRESS", other.address)
        model = Resize(opwire.Client(server.address))
        program, held = trace(model, x), weakref.ref(model.client)
        del model
        gc.collect()
        assert_close(program(5 * x), torch.full((1, 1, 3, 3), 5.0))
        held().close()
        error = RuntimeError if isinstance(program, torch.jit.ScriptModule) else opwire.Error
        with pytest.raises(error, match="the client is closed"):
            program(x)


def test_eager_calls_keep_a_client_until_backward_and_no_longer(client):
    x, brief = torch.ones(1, 1, 2, 2, requires_grad=True), client.with_options(timeout=600)
    y, held = remote.resize(x, 4, client=brief), weakref.ref(brief)
    del brief
    y.sum().backward()
    assert x.grad.sum() == 16
    del y
    assert held() is None
