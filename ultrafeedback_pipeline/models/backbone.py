"""The hidden state at the last token of each sequence. Knows nothing of text or of heads."""

import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import attention
from .chat import Tokens
from .padded import agree, padded_batches
from .tree import packs
from .tuning import tune

# Decoders whose only mixing of tokens is causal attention that goes through `AttentionInterface`.
TREE_MODELS = ("llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text")
_LEAST_PACK = 16

States = Iterator[tuple[list[int], Tensor]]


class Backbone:
    def __init__(self, model: Any, pack_tokens: int | None = None) -> None:
        self.model = model
        self.device, self.dtype = model.device, model.dtype
        config = model.config.get_text_config()
        self.context: int = getattr(config, "max_position_embeddings", None) or 1 << 30
        self.pack_tokens = pack_tokens or (16384 if self.device.type == "cuda" else 1024)
        # LongRoPE picks its frequencies by the longest sequence in the batch.
        self._may_pad = "longrope" not in str(getattr(config, "rope_parameters", ""))
        causal = getattr(config, "is_causal", True) and not getattr(config, "use_bidirectional_attention", False)
        self.runs_tree = model.config.model_type in TREE_MODELS and causal and self._may_pad
        self._check_paths()

    def read(self, groups: Sequence[Sequence[Tokens]]) -> Iterator[list[tuple[int, Tensor]]]:
        """Each group's position and its sequences' states in fp32, as soon as all of them are known."""
        owners = [(group, slot) for group, members in enumerate(groups) for slot in range(len(members))]
        found: dict[int, dict[int, Tensor]] = {}
        for indices, states in self.last_states([sequence for members in groups for sequence in members]):
            whole = []
            for index, state in zip(indices, states.float(), strict=True):
                group, slot = owners[index]
                found.setdefault(group, {})[slot] = state
                if len(found[group]) == len(groups[group]):
                    slots = found.pop(group)
                    whole.append((group, torch.stack([slots[slot] for slot in sorted(slots)])))
            if whole:
                yield whole

    def last_states(self, sequences: list[Tokens]) -> States:
        if not self.runs_tree:
            yield from padded_batches(self._padded, sequences, len, self.pack_tokens, self._may_pad)
            return
        waiting = set(range(len(sequences)))
        while waiting:
            order = sorted(waiting)
            try:
                for ended, states in self.walk([sequences[index] for index in order]):
                    indices = [order[index] for index in ended]
                    waiting.difference_update(indices)
                    yield indices, states
            except torch.OutOfMemoryError:
                if self.pack_tokens <= _LEAST_PACK:
                    raise
                self.pack_tokens //= 2

    @torch.inference_mode()
    def walk(self, sequences: list[Tokens], on_end: Callable[..., None] | None = None) -> States:
        """Run the sequences' prefix tree, pack by pack."""
        attend = attention.TreeAttention(max(map(len, sequences)), on_end)
        for pack in packs(sequences, self.pack_tokens):
            attend.start(pack)
            tokens, positions = torch.tensor([[pack.tokens], [pack.positions]], device=self.device)
            states = self.forward(tokens, positions, attend)[0]
            indices, offsets = pack.last_tokens()
            if indices:
                yield indices, states[offsets]

    def forward(self, tokens: Tensor, positions: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        output = self.model(input_ids=tokens, position_ids=positions, use_cache=False, attend=attend)
        states: Tensor = output.last_hidden_state
        return states

    @torch.inference_mode()
    def _padded(self, sequences: list[Tokens]) -> Tensor:
        lengths = torch.tensor([len(sequence) for sequence in sequences], device=self.device)
        longest = max(map(len, sequences))
        tokens = torch.tensor([s + [0] * (longest - len(s)) for s in sequences], device=self.device)
        mask = torch.arange(longest, device=self.device) < lengths[:, None]
        output = self.model(input_ids=tokens, attention_mask=mask.long(), use_cache=False)
        states: Tensor = output.last_hidden_state[torch.arange(len(sequences)), lengths - 1]
        return states

    def _check_paths(self) -> None:
        """Keep a fast path only if it gives the stock model's states, on this device and these libraries."""
        first = self.model.config.get_text_config().vocab_size // 2
        probe = [[first + step for step in steps] for steps in ([0, 1, 2, 3, 4, 5, 6], [0, 1, 2, 7, 8], [9, 3])]
        expected = torch.cat([self._padded([sequence]) for sequence in probe])
        if self.runs_tree:
            stock = self.model.config._attn_implementation
            tune(self.model)
            self.model.set_attn_implementation(attention.NAME)
            states = {index: s for indices, found in self.walk(probe) for index, s in zip(indices, found, strict=True)}
            if agree(torch.stack([states[index] for index in range(len(probe))]), expected, self.dtype):
                return
            logging.getLogger(__name__).warning("This model cannot run a prefix tree; using padded batches.")
            self.model.set_attn_implementation(stock)
            self.runs_tree = False
        self._may_pad = self._may_pad and agree(self._padded(probe), expected, self.dtype)
