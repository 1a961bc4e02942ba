import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import edge_lstm
from edge_lstm.tasks.anomaly.probes import probe
from firmware_ref import EdgeLstmError
from firmware_ref.stream import NumpyStream
from tests.foreign import DATA, check_answer, imported
from tests.logs import daily_frame
from tests.torch_zoo import HIDDEN, Net, gru, head, last, lstm

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = 8


def in_front(m, x):
    return last(m, m.front(x.transpose(1, 2)).transpose(1, 2))


def front(padding):
    return nn.Sequential(
        nn.Conv1d(3, 4, 3, padding=padding), nn.BatchNorm1d(4), nn.ReLU(), nn.MaxPool1d(2)
    )


def pooled(m, x):
    states = m.rnn(x)[0]
    return m.fc(torch.cat([states.mean(1), states.max(1)[0], x[:, -1]], 1))


def decoded(m, x):
    _, state = m.rnn(x)
    return m.fc(m.decoder(torch.zeros(len(x), 3, 1), state)[0])


def filled_in(m, x):
    states, out = m.rnn(x)[0], torch.zeros(len(x), 3, 2)
    for k in range(3):
        out[:, k] = m.fc(states[:, k - 3])
    return out


class TwoInputs(Net):
    def forward(self, x, other):
        return self.fc(torch.cat([self.rnn(x)[1][-1], other], 1))


GRAPHS = {
    "relu rnn": lambda: Net(
        last, rnn=nn.RNN(3, HIDDEN, nonlinearity="relu", batch_first=True), fc=head()
    ),
    "convolution": lambda: Net(in_front, front=front(0), rnn=lstm(4), fc=head()),
    "padded convolution": lambda: Net(in_front, front=front(1), rnn=gru(4), fc=head()),
    "channels first": lambda: Net(
        lambda m, x: in_front(m, x.transpose(1, 2)), front=front(0), rnn=gru(4), fc=head()
    ),
    "pooled": lambda: Net(pooled, rnn=gru(), fc=head(2, 2 * HIDDEN + 3)),
    "flattened": lambda: Net(
        lambda m, x: m.fc(functional.leaky_relu(m.rnn(x)[0].flatten(1))),
        rnn=lstm(),
        fc=head(2, STEPS * HIDDEN),
    ),
    "two heads": lambda: Net(
        lambda m, x: (last(m, x), 3 * m.other(m.rnn(x)[0][:, -1]) + 1),
        rnn=lstm(),
        fc=head(),
        other=head(1),
    ),
    "converted": lambda: Net(
        lambda m, x: last(m, torch.as_tensor(x, dtype=torch.float32)), rnn=lstm(), fc=head()
    ),
    "decoder": lambda: Net(decoded, rnn=lstm(), decoder=lstm(1), fc=head()),
    "last steps": lambda: Net(filled_in, rnn=gru(), fc=head()),
    "two inputs": lambda: TwoInputs(None, rnn=gru(2), fc=head(2, HIDDEN + 1)),
}


@pytest.mark.parametrize("name", GRAPHS)
@torch.no_grad()
def test_graphs_of_layers_import_directly_and_through_onnx(name, tmp_path):
    torch.manual_seed(0)
    module, x = GRAPHS[name]().eval(), torch.tensor(DATA[None, 20 - STEPS : 20])
    arguments = {"two inputs": (x[..., :2], x[:, -1, 2:]), "channels first": (x.mT,)}.get(
        name, (x,)
    )
    wanted = np.concatenate([*module(*arguments)], axis=None)
    check_answer(imported(module, window=STEPS), wanted)
    torch.onnx.export(module, arguments, tmp_path / "m.onnx", dynamo=False)
    check_answer(imported(tmp_path / "m.onnx"), wanted)


def test_a_model_that_depends_on_its_windows_length_never_streams_unasked():
    for name in ("pooled", "flattened", "padded convolution"):
        with pytest.raises(EdgeLstmError, match="give --window"):
            imported(GRAPHS[name]())
    with pytest.raises(EdgeLstmError, match=r"whole window.*--distill"):
        imported(GRAPHS["pooled"](), window=0)


def test_distilling_says_how_close_it_came_on_what_it_did_not_see(cli, tmp_path):
    (tmp_path / "net.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.rnn = nn.LSTM(1, 6, batch_first=True, bidirectional=True)\n"
        "        self.head = nn.Sequential(nn.LayerNorm(12), nn.Linear(12, 1))\n"
        "    def forward(self, x):\n"
        "        return self.head(self.rnn(x)[0].mean(1))\n"
    )
    torch.manual_seed(0)
    scope = {}
    exec((tmp_path / "net.py").read_text(), scope)
    torch.save((module := scope["Net"]()).state_dict(), tmp_path / "w.pt")
    daily_frame(1000).to_csv(tmp_path / "log.csv", index=False)
    command = "import", "net.py:Net", "--weights", "w.pt", "--data", "log.csv", "--target", "temp"
    command += "--mean", 20, "--scale", 3, "--window", 6
    assert "--distill" in cli(*command)[2]
    status, _, said = cli(*command, "--distill", "--hidden", 12, "--updates", 300)
    assert not status
    assert "199 windows that it did not learn from" in said

    model, later = (
        edge_lstm.load(tmp_path / "w.elstm"),
        daily_frame(300, seed=1)[["temp"]].to_numpy("f4"),
    )
    windows = torch.tensor((later - 20) / 3).unfold(0, 6, 1).mT
    theirs = 20 + 3 * module(windows).detach().numpy()
    error = np.sqrt(np.mean((model.stream().run(later)[5:] - theirs) ** 2)) / np.ptp(theirs)
    assert model.network.window == 0
    assert error < 0.03
    assert model.training["settings"]["distillation"]["rms_error"] == pytest.approx(error, rel=0.5)


@pytest.mark.parametrize("backwards", [False, True])
def test_an_autoencoder_becomes_a_detector_of_its_error(backwards):
    def rebuilt(m, x):
        return m.fc(m.decoder(m.rnn(x)[0][:, -1:].expand(-1, 5, -1))[0])

    def windows_of(readings):
        return torch.tensor((readings - 20) / 3).unfold(0, 5, 1).mT

    torch.manual_seed(0)
    module = Net(rebuilt, rnn=lstm(1), decoder=lstm(HIDDEN), fc=head(1))
    noise = np.random.default_rng(0).normal(0, 0.05, (1200, 1))
    normal, later = np.split(np.float32(20 + 3 * np.sin(np.arange(1200) / 2)[:, None] + noise), 2)
    optimizer, x = torch.optim.Adam(module.parameters(), 0.03), windows_of(normal)[:100]
    for _ in range(150):
        optimizer.zero_grad()
        functional.mse_loss(module(x), x.flip(1) if backwards else x).backward()
        optimizer.step()
    model = edge_lstm.from_torch(module, normal, scaler=(20, 3), window=5, max_loss=1)
    assert model.task == "anomaly"

    later[400:420] = np.random.default_rng(1).permutation(later[400:420])  # in the usual range
    x = windows_of(later)
    theirs = 3 * (module(x) - (x.flip(1) if backwards else x)).abs().mean(1).detach().numpy()
    ours = (
        NumpyStream(probe(model.graph("float32"), "errors")).run(later) / model.network.output.gain
    )
    np.testing.assert_allclose(ours[10:], theirs[6:], atol=1e-4)
    alarms = model.stream("numpy").run(later)[:, 1]
    assert alarms[400:425].any()
    assert alarms[:400].mean() < 0.02
