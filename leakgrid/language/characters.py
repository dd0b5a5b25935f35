"""Character-level networks. Each has one routine, for whole records and single steps alike."""

import torch
from torch import Tensor, nn

from leakgrid.language.network import CausalNetwork
from leakgrid.language.tokenizers import Tokenizer

EMBEDDING = 32


class CharacterNetwork(CausalNetwork):
    """An embedding, a stack of layers that each remember something of the past, and a head."""

    def __init__(self, tokenizer: Tokenizer, layer: type["Layer"], width: int, depth: int) -> None:
        super().__init__(tokenizer)
        self.embedding = nn.Embedding(len(tokenizer.pieces), EMBEDDING)
        stack = [layer(width if level else EMBEDDING, width, level) for level in range(depth)]
        self.layers = nn.ModuleList(stack)
        self.head = nn.Linear(width, len(tokenizer.pieces))
        self._memories = [each.memory for each in stack]

    def forward(self, tokens: Tensor) -> Tensor:
        return self._read(self.blank_state(len(tokens)), tokens)[1]

    def blank_state(self, prefixes: int) -> Tensor:
        return self.head.weight.new_zeros(prefixes, sum(self._memories))

    def step(self, state: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        memories, logits = self._read(state, tokens[:, None])
        return torch.cat(memories, dim=1), logits[:, 0]

    def _read(self, state: Tensor, tokens: Tensor) -> tuple[list[Tensor], Tensor]:
        signal, memories = self.embedding(tokens), []
        for layer, memory in zip(self.layers, state.split(self._memories, dim=1), strict=True):
            signal, memory = layer(signal, memory)
            memories.append(memory)
        return memories, self.head(signal)


class LstmLayer(nn.Module):
    def __init__(self, inputs: int, width: int, level: int) -> None:
        super().__init__()
        self.cell = nn.LSTM(inputs, width, batch_first=True)
        self.memory = 2 * width

    def forward(self, signal: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        before = tuple(half[None].contiguous() for half in memory.chunk(2, dim=1))
        signal, after = self.cell(signal, before)
        return signal, torch.cat(after, dim=2)[0]


class GruLayer(nn.Module):
    def __init__(self, inputs: int, width: int, level: int) -> None:
        super().__init__()
        self.cell = nn.GRU(inputs, width, batch_first=True)
        self.memory = width

    def forward(self, signal: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        signal, after = self.cell(signal, memory[None].contiguous())
        return signal, after[0]


class ConvolutionLayer(nn.Module):
    """A causal convolution with three taps, twice as far apart at each level."""

    def __init__(self, inputs: int, width: int, level: int) -> None:
        super().__init__()
        self.spacing = 2**level
        # As a linear map of the taps, a single step is one matrix product.
        self.kernel = nn.Linear(3 * inputs, width)
        self.memory = 2 * self.spacing * inputs

    def forward(self, signal: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        _, time, features = signal.shape
        past = torch.cat([memory.unflatten(1, (-1, features)), signal], dim=1)
        taps = [past.narrow(1, tap * self.spacing, time) for tap in range(3)]
        output = self.kernel(torch.cat(taps, dim=2)).relu()
        return signal + output if features == output.shape[2] else output, past[:, time:].flatten(1)


Layer = LstmLayer | GruLayer | ConvolutionLayer
"""Maps a signal (records, time, features) and its memory (records, `memory`) to the next."""
