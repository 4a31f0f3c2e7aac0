import copy
import io
from pathlib import Path

import pytest

import opwire
from tests.pytorch.support import (
    assert_close,
    assert_equal,
    conv_inputs,
    remote,
    torch,
    with_gradients,
)


@pytest.fixture
def their_layer():
    return pytest.importorskip("torchvision.ops").DeformConv2d


@pytest.fixture
def layer(client):
    return remote.DeformConv2d(4, 6, 3, groups=2, client=client)


def results(layer, output=(4, 5)):
    torch.manual_seed(2)
    x, offset, _, _, mask = conv_inputs(output=output).values()
    return with_gradients(layer(x, offset, mask), [x, offset, mask, *layer.parameters()])


@pytest.mark.parametrize("bias", [True, False])
def test_loads_torchvisions_state_dict(client, their_layer, bias):
    arguments = 4, 6, 3, (2, 1), (1, 2), (1, 2), 2, bias
    theirs, ours = their_layer(*arguments), remote.DeformConv2d(*arguments, client=client)
    ours.load_state_dict(theirs.state_dict())
    assert_close(results(ours, (3, 7)), results(theirs, (3, 7)))
    for name in ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation"):
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("arguments", [(4, 6, 3), (6, 9, (1, 5), 1, 0, 1, 3), (64, 64, 3)])
def test_a_seed_gives_torchvisions_initial_values(client, their_layer, arguments):
    ours = remote.DeformConv2d(*arguments, client=client)
    torch.manual_seed(0)
    assert_equal(ours.state_dict(), their_layer(*arguments).state_dict())


def test_a_deep_copy_has_its_own_weights_and_the_same_client(layer, client):
    expected = results(layer)
    copied = copy.deepcopy(layer)
    torch.nn.init.zeros_(layer.weight)
    assert copied.client is client
    assert_equal(results(copied), expected)


def test_a_pickle_holds_no_address_or_token_and_loads_with_one_new_client(cpu_server, monkeypatch):
    file = io.BytesIO()
    with opwire.Client(cpu_server.address, token="a-secret") as client:
        model = torch.nn.ModuleList(
            remote.DeformConv2d(4, 6, 3, groups=2, client=client) for _ in range(2)
        )
        expected = results(model[0])
        torch.save(model, file)
    assert b"a-secret" not in file.getvalue()
    assert cpu_server.address.encode() not in file.getvalue()

    monkeypatch.setenv("OPWIRE_ADDRESS", cpu_server.address)
    first, second = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert first.client is second.client
    with first.client:
        assert_equal(results(first), expected)


def test_assigning_a_client_changes_only_that_layer(layer, client):
    other = copy.copy(layer)
    layer.client = client.with_options(algorithm={"deform_conv2d_backward_filter": "unheard-of"})
    assert other.client is client
    with pytest.raises(opwire.InvalidArgument, match="unheard-of"):
        results(layer)


def test_repr(layer, cpu_server):
    assert repr(layer) == (
        "DeformConv2d(4, 6, kernel_size=(3, 3), stride=(1, 1), padding=(0, 0), dilation=(1, 1), "
        f"groups=2, bias=True, client=<opwire.Client: {cpu_server.address}>)"
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"groups": 3}, "in_channels is 4; it must be a multiple of groups, 3"),
        ({"groups": 4}, "out_channels is 6; it must be a multiple of groups, 4"),
        ({"groups": 0}, "groups is 0; it must be an integer, 1 or more"),
        ({"kernel_size": (3, 0)}, r"kernel_size\[1\] is 0"),
        ({"stride": (1, 1, 1)}, r"stride is \(1, 1, 1\); it must be an integer, or two"),
        ({"padding": "same"}, "padding is 'same'; it must be an integer, 0 or more"),
        ({"client": None}, "client is of type NoneType"),
    ],
)
def test_bad_arguments(client, change, message):
    arguments = {"in_channels": 4, "out_channels": 6, "kernel_size": 3, "client": client}
    with pytest.raises(ValueError, match=f"DeformConv2d: {message}"):
        remote.DeformConv2d(**arguments | change)


def test_a_layer_pickled_by_the_release_loads_whole_and_computes_the_same(cpu_server, monkeypatch):
    """Commit 3661cb7 saved it, with inputs and their result. The file names private modules."""
    monkeypatch.setenv("OPWIRE_ADDRESS", cpu_server.address)
    saved = torch.load(Path(__file__).with_name("released_layer.pt"), weights_only=False)
    layer = saved["layer"]
    with layer.client as client:
        fresh = remote.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 0), (1, 2), 2, client=client)
        assert repr(layer) == repr(fresh)
        for run in (layer, torch.compile(layer, fullgraph=True, backend="aot_eager")):
            assert_close(run(*saved["inputs"]), saved["result"])
