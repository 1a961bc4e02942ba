"""Modules written in the many ways that tutorials write them."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional

FEATURES, HIDDEN, STEPS = 3, 10, 7


class Net(nn.Module):
    def __init__(self, forward, **layers):
        super().__init__()
        self.run = forward
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.run(self, x)


class Stateful(Net):
    def forward(self, x, state):
        return self.run(self, x, state)


class SeparateState(Net):
    def forward(self, x, h, c):
        out, (h, c) = self.rnn(x, (h, c))
        return self.fc(out[:, -1]), h, c


class KeepsState(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.linear = nn.LSTM(FEATURES, HIDDEN), nn.Linear(HIDDEN, 1)
        self.hidden_cell = (torch.zeros(1, 1, HIDDEN), torch.zeros(1, 1, HIDDEN))

    def forward(self, x):
        out, self.hidden_cell = self.lstm(x.view(len(x), 1, -1), self.hidden_cell)
        return self.linear(out.view(len(x), -1))[-1]


def lstm(inputs=FEATURES, hidden=HIDDEN, **options):
    return nn.LSTM(inputs, hidden, **{"batch_first": True, **options})


def gru(inputs=FEATURES, hidden=HIDDEN, **options):
    return nn.GRU(inputs, hidden, **{"batch_first": True, **options})


def head(outputs=2, inputs=HIDDEN, **options):
    return nn.Linear(inputs, outputs, **options)


def last(m, x):
    return m.fc(m.rnn(x)[0][:, -1])


def cell_loop(m, x):
    state = None
    for t in range(x.shape[1]):
        state = m.cell(x[:, t], state)
    return m.fc(state[0] if isinstance(state, tuple) else state)


def two_cells(m, x):
    first = second = None
    outputs = []
    for reading in x.unbind(1):
        first = m.cell1(reading, first)
        second = m.cell2(first[0], second)
        outputs.append(m.fc(second[0]))
    return torch.stack(outputs, 1)


def explicit_zeros(m, x):
    zeros = torch.zeros(2, x.size(0), HIDDEN)
    return m.fc(m.rnn(x, (zeros, zeros))[0][:, -1, :])


def passes_state(m, x, state):
    out, state = m.rnn(x, state)
    return m.fc(out), state


def one_step(m, x, h):
    h = m.cell(x, h)
    return m.fc(h), h


@dataclass
class Case:
    build: object
    layout: str = "batch first"
    state: tuple = ()

    def module(self):
        torch.manual_seed(0)
        module = self.build().eval()
        with torch.no_grad():
            for weight in module.parameters():
                weight.mul_(2)
        return module

    def arguments(self, window):
        x = torch.as_tensor(window)
        shaped = {"batch first": x[None], "time first": x[:, None], "unbatched": x, "step": x[:1]}
        return (shaped[self.layout], *self.state)

    @torch.no_grad()
    def answer(self, window):
        """The module's flat output for one window from zero state."""
        module = self.module()
        if self.layout == "step":
            (state,) = self.state
            for reading in torch.as_tensor(window):
                output, state = module(reading[None], state)
        else:
            output = module(*self.arguments(window))
        return (output[0] if isinstance(output, tuple) else output).reshape(-1).numpy()


def zeros(*shape):
    return torch.zeros(*shape, HIDDEN)


def sequential(*layers):
    return nn.Sequential(*layers)


ZOO = {
    "lstm, last step": Case(lambda: Net(last, rnn=lstm(), fc=head())),
    "gru, last step": Case(lambda: Net(last, rnn=gru(), fc=head())),
    "rnn, last step": Case(
        lambda: Net(last, rnn=nn.RNN(FEATURES, HIDDEN, batch_first=True), fc=head())
    ),
    "time first": Case(
        lambda: Net(lambda m, x: m.fc(m.rnn(x)[0][-1]), rnn=lstm(batch_first=False), fc=head()),
        "time first",
    ),
    "stacked, dropout": Case(
        lambda: Net(
            last, rnn=lstm(num_layers=3, dropout=0.3), fc=sequential(nn.Dropout(0.5), head())
        )
    ),
    "no bias": Case(lambda: Net(last, rnn=gru(bias=False), fc=head(bias=False))),
    "h_n of an lstm": Case(
        lambda: Net(lambda m, x: m.fc(m.rnn(x)[1][0][-1]), rnn=lstm(num_layers=2), fc=head())
    ),
    "h_n of a gru": Case(
        lambda: Net(lambda m, x: m.fc(m.rnn(x)[1][-1]), rnn=gru(num_layers=2), fc=head())
    ),
    "every step": Case(lambda: Net(lambda m, x: m.fc(m.rnn(x)[0]), rnn=lstm(), fc=head())),
    "explicit zeros": Case(lambda: Net(explicit_zeros, rnn=lstm(num_layers=2), fc=head())),
    "chained": Case(
        lambda: Net(
            lambda m, x: m.fc(m.b(m.a(x)[0])[0][:, -1]), fc=head(2, 6), b=gru(HIDDEN, 6), a=lstm()
        )
    ),
    "relu head": Case(lambda: Net(last, rnn=lstm(), fc=sequential(head(5), nn.ReLU(), head(2, 5)))),
    "relu after the gru": Case(
        lambda: Net(lambda m, x: m.fc(functional.relu(m.rnn(x)[0][:, -1])), rnn=gru(), fc=head())
    ),
    "tanh before": Case(
        lambda: Net(
            lambda m, x: last(m, torch.tanh(m.embed(x))),
            embed=nn.Linear(FEATURES, 5),
            rnn=lstm(5),
            fc=head(),
        )
    ),
    "sigmoid output": Case(lambda: Net(lambda m, x: last(m, x).sigmoid(), rnn=lstm(), fc=head(1))),
    "softmax output": Case(lambda: Net(last, rnn=gru(), fc=sequential(head(5), nn.Softmax(-1)))),
    "input added": Case(
        lambda: Net(lambda m, x: last(m, x) + x[:, -1], rnn=lstm(), fc=head(FEATURES))
    ),
    "one input added": Case(
        lambda: Net(lambda m, x: x[:, -1, 1:2] + last(m, x), rnn=gru(), fc=head(1))
    ),
    "no head": Case(lambda: Net(lambda m, x: m.rnn(x)[0], rnn=lstm())),
    "LSTMCell loop": Case(lambda: Net(cell_loop, cell=nn.LSTMCell(FEATURES, HIDDEN), fc=head())),
    "GRUCell loop": Case(lambda: Net(cell_loop, cell=nn.GRUCell(FEATURES, HIDDEN), fc=head())),
    "RNNCell loop": Case(lambda: Net(cell_loop, cell=nn.RNNCell(FEATURES, HIDDEN), fc=head())),
    "two cells": Case(
        lambda: Net(
            two_cells,
            cell1=nn.LSTMCell(FEATURES, HIDDEN),
            cell2=nn.LSTMCell(HIDDEN, 6),
            fc=head(2, 6),
        )
    ),
    "takes and returns state": Case(
        lambda: Stateful(passes_state, rnn=gru(), fc=head()), state=(zeros(1, 1),)
    ),
    "h and c apart": Case(
        lambda: SeparateState(None, rnn=lstm(), fc=head()), state=(zeros(1, 1), zeros(1, 1))
    ),
    "one step per call": Case(
        lambda: Stateful(one_step, cell=nn.GRUCell(FEATURES, HIDDEN), fc=head()),
        "step",
        (zeros(1),),
    ),
    "state in an attribute": Case(KeepsState, "unbatched"),
}
