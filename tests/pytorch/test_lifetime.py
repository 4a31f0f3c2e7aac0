"""Inputs stay on the server for exactly as long as autograd needs them."""

import gc
import weakref

import pytest

import opwire
from tests.pytorch.support import (
    assert_close,
    assert_equal,
    chain,
    chain_gradients,
    conv_inputs,
    remote,
    torch,
)
from tests.support.servers import running


@pytest.fixture
def inputs():
    return conv_inputs()


@pytest.fixture(autouse=True)
def without_the_cycle_collector():
    gc.disable()
    yield
    gc.enable()


def uploaded_by_backward(calls, loss):
    calls.clear()
    loss.backward()
    return [call.uploaded for call in calls]


def gradients(inputs):
    return tuple(tensor.grad for tensor in inputs.values())


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_kept_while_gradients_are_off(client, calls, inputs, mode):
    with mode():
        loss = chain(client, inputs)
    assert [call.results for call in calls] == [1, 1, 1, 1]
    assert_equal(loss, chain(client, inputs).detach())


def test_nothing_is_kept_when_nothing_is_trained(client, calls):
    assert not chain(client, conv_inputs([])).requires_grad
    assert [call.results for call in calls] == [1, 1, 1, 1]


def test_backward_frees_the_inputs_while_the_loss_lives(client, stored, inputs):
    loss = chain(client, inputs)
    assert stored() > 0
    loss.backward()
    assert stored() == 0


def test_dropping_the_graph_frees_the_inputs(client, stored, inputs):
    loss = chain(client, inputs)
    assert stored() > 0
    del loss
    assert stored() == 0


def test_retain_graph_keeps_the_inputs_for_the_next_backward(client, stored, inputs):
    loss = chain(client, inputs)
    kept = stored()
    first = torch.autograd.grad(loss, list(inputs.values()), retain_graph=True)
    assert stored() == kept
    loss.backward()
    assert stored() == 0
    assert_equal(gradients(inputs), first)


@pytest.fixture(params=["deform_conv2d", "indexing_one_hot"])
def result_and_saved_input(request, client):
    if request.param == "deform_conv2d":
        inputs = conv_inputs(["weight"])
        return remote.deform_conv2d(**inputs, client=client), inputs["offset"]
    x, index = torch.ones(2, 3, requires_grad=True), torch.tensor([0, 1])
    return remote.indexing_one_hot(x, index, 1, client=client), index


def test_a_second_backward_fails_as_in_pytorch(result_and_saved_input):
    y, _ = result_and_saved_input
    y.sum().backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        y.sum().backward()


def test_changing_a_saved_input_fails_as_in_pytorch(result_and_saved_input):
    y, saved = result_and_saved_input
    saved.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_keeps_nothing_between_the_passes(client, calls, stored, inputs, reentrant):
    from torch.utils.checkpoint import checkpoint

    def segment(*tensors):
        return chain(client, dict(zip(inputs, tensors, strict=True)))

    plain_uploads = uploaded_by_backward(calls, chain(client, conv_inputs()))
    loss = checkpoint(segment, *inputs.values(), use_reentrant=reentrant)
    assert stored() == 0
    assert uploaded_by_backward(calls, loss)[4:] == plain_uploads  # After the four of the repeat.
    assert stored() == 0
    assert_equal(gradients(inputs), chain_gradients(client, inputs))


def test_hooks_that_replace_saved_tensors(client, stored, inputs):
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        loss = chain(client, inputs)
    assert stored() == 0
    loss.backward()
    assert_equal(gradients(inputs), chain_gradients(client, inputs))


def test_backward_survives_a_restart_of_the_server(inputs):
    with running() as first:
        client = opwire.Client(first.address)
        loss = chain(client, inputs)
    with running(listen=first.address), client:
        loss.backward()
        assert_equal(gradients(inputs), chain_gradients(client, inputs))


def test_backward_after_the_client_is_closed(client, inputs):
    loss = chain(client, inputs)
    client.close()
    with pytest.raises(opwire.Error, match="the client is closed"):
        loss.backward()


def test_a_compiled_step(client, stored, inputs):
    @torch.compile(backend="eager")
    def step():
        chain(client, inputs).backward()

    step()
    assert stored() == 0
    assert_close(gradients(inputs), chain_gradients(client, inputs))


def test_many_steps_leak_nothing(cpu_server):
    weight = torch.ones(1, 1, 1, 1, requires_grad=True)
    losses, images, tickets = [], [], len(remote._saved._remotes)
    with opwire.Client(cpu_server.address) as client:
        before = client.info().memory_used
        for _ in range(100):
            x = torch.ones(1, 1, 2, 2)
            y = remote.deform_conv2d(x, torch.zeros(1, 2, 2, 2), weight, client=client)
            losses.append(y.sum())  # As a loop does that logs its losses without detaching them.
            losses[-1].backward()
            images.append(weakref.ref(x))
        del x
        assert client.info().memory_used == before
        assert not any(image() is not None for image in images)
        assert len(remote._saved._remotes) == tickets
    assert weight.grad.item() == 400
