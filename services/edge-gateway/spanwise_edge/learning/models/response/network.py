"""A recurrent extractor that moves the poles of a structure's filters, and the rows that it takes.

Adding λ(t) to every pole of a filter h turns its output into e^(−Λ) · (h ∗ (x · e^Λ)), where Λ is
the integral of λ. The real part of λ is more damping and the imaginary part is a lower frequency,
which is what yielding, cracking and soft ground do. Those look alike across a fleet, so the
extractor is shared; the head says how much of each this site shows.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import fft
from scipy.fft import next_fast_len
from torch import Tensor, nn

from spanwise.federation.tasks.response import ResponseModel
from spanwise_edge.learning.models.network import Network
from spanwise_edge.learning.models.response import linear
from spanwise_edge.learning.models.response.linear import History

STEP = 5
"""The samples in each step of the recurrent network, which follows envelopes and not waves."""
BANDS = 2
CUES = 9

_SMALLER = math.log(0.4)
"""The filters are those of a smaller event. How the structure softens from there is the part that
is alike across a fleet."""
_FIRST_MODE_SPAN = 1.8
_SLOWEST = 0.006
"""In cycles a sample. Drift below this is not taken for the first mode."""

_CONTROLS = 6 * BANDS
"""The complex change of the poles, of the input's gain and of the output's."""
_POLE_SHARE = 0.1
_GAIN_SHARE = 0.3
_MOST_NEPERS = 20
"""Of damping across one block, which double precision resolves with room to spare."""
_MOST_GROWTH = 0.1
"""Of the most damping. It bounds how far the extractor can prolong ringing."""


class Unpacked(NamedTuple):
    centres: Tensor
    """The bands' frequencies (rows, outputs, bands), in radians a sample."""
    filters: Tensor
    """The analytic filters (rows, outputs, bands, inputs, taps)."""
    x: Tensor
    """The inputs (rows, inputs, samples)."""
    cues: Tensor
    """The extractor's inputs (rows, outputs, steps, cues)."""


def pack(x: np.ndarray, history: History, settings: ResponseModel, samples: int) -> Tensor:
    """Return one row, with room for `samples`."""
    size, steps = linear.size_of(x), math.ceil(x.shape[1] / STEP)
    filters, fitted = history.filters(x, size + _SMALLER, settings.lead)
    x = np.pad(x, [(0, 0), (0, steps * STEP - x.shape[1])])
    bands, first = _split(filters, settings.lead)
    waves = linear.respond(bands, x, settings.lead)
    centres = np.angle((waves[..., 1:] * waves[..., :-1].conj()).sum(-1)).clip(min=0)
    cues = _cues(x, waves, first, size, fitted)
    stepped = [
        x.reshape(len(x), steps, STEP).swapaxes(0, 1).reshape(steps, -1),
        cues.swapaxes(0, 1).reshape(steps, -1),
    ]
    body = np.pad(np.hstack(stepped), [(0, math.ceil(samples / STEP) - steps), (0, 0)])
    parts = [steps], centres.ravel(), bands.view(float).ravel(), body.ravel()
    return torch.from_numpy(np.concatenate(parts, dtype=np.float32))[None]


def unpack(rows: Tensor, settings: ResponseModel) -> tuple[Unpacked, int]:
    """Return the rows' parts, cut to the longest event, and the samples they have room for."""
    inputs, outputs = len(settings.inputs), len(settings.outputs)
    sizes = [1, outputs * BANDS, outputs * BANDS * inputs * settings.taps * 2]
    steps, centres, filters, body = rows.split([*sizes, rows.shape[1] - sum(sizes)], dim=1)
    body = body.unflatten(1, (-1, inputs * STEP + outputs * CUES))
    x, cues = body[:, : int(steps.max())].split([inputs * STEP, outputs * CUES], dim=2)
    unpacked = Unpacked(
        centres.unflatten(1, (outputs, BANDS)),
        torch.complex(*filters.unflatten(1, (outputs, BANDS, inputs, -1, 2)).unbind(-1)),
        x.unflatten(2, (inputs, STEP)).transpose(1, 2).flatten(2),
        cues.unflatten(2, (outputs, CUES)).transpose(1, 2),
    )
    return unpacked, body.shape[1] * STEP


def _split(filters: np.ndarray, lead: int) -> tuple[np.ndarray, np.ndarray]:
    """Analytic filters for each output's first mode and for the rest, whose real parts add up to
    `filters`; and that mode's frequency."""
    taps = filters.shape[-1]
    length = fft.next_fast_len(4 * taps)
    signed = fft.fftfreq(length)
    cycles, spectra = np.abs(signed), fft.fft(filters, length)
    displacement = np.square(np.abs(spectra)).sum(1) / (_SLOWEST + cycles) ** 2
    first = cycles[displacement.argmax(axis=1)].clip(min=_SLOWEST)
    low = 1 / (1 + (cycles / first[:, None] / _FIRST_MODE_SPAN) ** 8)
    shares = np.stack([low, 1 - low], axis=1)[:, :, None] * (1 + np.sign(signed))
    return np.ascontiguousarray(fft.ifft(spectra[:, None] * shares)[..., :taps]), first


def _cues(
    x: np.ndarray, waves: np.ndarray, first: np.ndarray, size: float, fitted: float
) -> np.ndarray:
    """Return how hard the linear path says the structure works, as (outputs, steps, cues)."""

    def envelope(values: np.ndarray) -> np.ndarray:
        return np.abs(values).reshape(*values.shape[:-1], -1, STEP).max(-1)

    low, high = envelope(waves).swapaxes(0, 1)
    period = 1 / (50 * first[:, None])
    moving = [low, high, envelope(x).max(0), envelope(waves[:, 0].real), low * period]
    steady = [max(size, -6) / 2, np.clip(fitted - size, -4, 4), np.log(period)]
    steady.append(np.arcsinh(low.max(1, keepdims=True)))
    return np.stack(np.broadcast_arrays(*map(np.arcsinh, moving), *steady), axis=-1)


class ResponseNetwork(Network):
    """A network from the rows of `pack` to (rows, outputs, samples). It starts as the linear path,
    and stays near it while shaking is weak."""

    def __init__(self, settings: ResponseModel) -> None:
        super().__init__()
        self._settings = settings
        cell = nn.LSTM if settings.cell == "lstm" else nn.GRU
        self.extractor = cell(CUES, settings.hidden, settings.layers, batch_first=True)
        self.controls = nn.Linear(settings.hidden, _CONTROLS)
        self.head = head = nn.Linear(_CONTROLS, _CONTROLS)
        for zeroed in (self.controls.weight, self.controls.bias, head.weight, head.bias):
            nn.init.zeros_(zeroed)

    def encode(self, embedded: Tensor) -> Tensor:
        cues = unpack(embedded, self._settings)[0].cues
        states = self.extractor(cues.flatten(0, 1).contiguous())[0]
        return self.controls(states).unflatten(0, cues.shape[:2])

    def decode(self, features: Tensor, embedded: Tensor) -> Tensor:
        event, room = unpack(embedded, self._settings)
        effort = torch.tanh(event.cues[..., :BANDS].square().sum(-1, keepdim=True) / 2)
        controls = (features + 0.1 * self.head(features)) * effort
        damping, softening, *gains = controls.unflatten(3, (-1, BANDS)).permute(3, 0, 1, 4, 2)
        gains = [torch.tanh(gain) for gain in gains]
        rate = _POLE_SHARE * event.centres[..., None]
        most = _MOST_NEPERS / _block(self._settings.taps)
        damping = (most * torch.tanh(damping * rate / most)).clamp(min=-_MOST_GROWTH * most)
        poles, before, after = (
            torch.complex(real, imaginary).repeat_interleave(STEP, -1)
            for real, imaginary in (
                (damping, softening * rate),
                (1 + _GAIN_SHARE * gains[0], _GAIN_SHARE * gains[1]),
                (1 + _GAIN_SHARE * gains[2], _GAIN_SHARE * gains[3]),
            )
        )
        driven = event.x[:, None, None] * before[..., None, :]
        waves = with_moving_poles(event.filters, driven, poles, self._settings.lead)
        y = (waves * after).real.sum(2).float()
        return nn.functional.pad(y, (0, room - y.shape[-1]))


def with_moving_poles(filters: Tensor, x: Tensor, poles: Tensor, lead: int) -> Tensor:
    """Return the response (…, time) of filters (…, inputs, taps) to x, under λ (…, time).

    By overlap-save, with Λ starting anew in each block, so that e^Λ stays in range.
    """
    taps, samples = filters.shape[-1], x.shape[-1]
    block = _block(taps)
    hop = block - taps + 1
    padding = (taps - 1 - lead, math.ceil(samples / hop) * hop - samples + lead)

    def blocks(values: Tensor) -> Tensor:
        return nn.functional.pad(values, padding).unfold(-1, block, hop)

    integral = blocks(poles).cumsum(-1)
    turned = torch.polar(integral.real.exp(), integral.imag).to(torch.complex128)
    spectra = torch.fft.fft(blocks(x) * turned.unsqueeze(-3))
    spectra = spectra * torch.fft.fft(filters.to(torch.complex128), block).unsqueeze(-2)
    y = torch.fft.ifft(spectra.sum(-3))[..., taps - 1 :]
    return (y / turned[..., taps - 1 - lead : block - lead]).flatten(-2)[..., :samples]


def _block(taps: int) -> int:
    return int(next_fast_len(round(2.2 * taps), real=True))
