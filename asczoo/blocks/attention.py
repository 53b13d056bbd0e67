"""Self-attention layers. Each maps tokens (batch, tokens, features) to the same shape, with no positional code."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from asczoo.errors import ModelError


class SelfAttention(nn.Module):
    """W·[softmax(QKᵀ / √d)·V for each head] + b, where d = features / heads; `bias` is for Q, K and V.

    Unlike `nn.MultiheadAttention` it calls its linear layers, so that hooks and quantization see them.
    (batch, tokens, features) -> the same shape.
    """

    def __init__(self, features: int, heads: int, bias: bool = True, dropout: float = 0.0) -> None:
        super().__init__()
        if features % heads:
            raise ModelError(f"self-attention cannot split {features} features among {heads} heads")
        self.heads = heads
        self.dropout = dropout
        self.query_key_value = nn.Linear(features, 3 * features, bias)
        self.output = nn.Linear(features, features)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2).chunk(3, 1)
        dropout = self.dropout if self.training else 0.0
        heads = functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        return self.output(heads.transpose(1, 2).flatten(2))


class TransformerLayer(nn.Module):
    """Self-attention, then a two-layer perceptron. Each step f gives LN(x + f(x)), or x + f(LN(x)) with `norm_first`.

    (batch, tokens, features) -> the same shape.
    """

    def __init__(
        self,
        features: int,
        heads: int,
        hidden: int,
        *,
        norm_first: bool = False,
        activation: type[nn.Module] = nn.ReLU,
        attention_bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.norm_first = norm_first
        self.attention = SelfAttention(features, heads, attention_bias, dropout)
        self.attention_norm = nn.LayerNorm(features)
        self.perceptron = nn.Sequential(
            nn.Linear(features, hidden), activation(), nn.Dropout(dropout), nn.Linear(hidden, features)
        )
        self.perceptron_norm = nn.LayerNorm(features)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        for step, norm in ((self.attention, self.attention_norm), (self.perceptron, self.perceptron_norm)):
            x = x + self.dropout(step(norm(x))) if self.norm_first else norm(x + self.dropout(step(x)))
        return x


class _TokenConvolution(nn.Module):
    """A depthwise convolution along the tokens, (batch, tokens, features) -> the same shape."""

    def __init__(self, features: int, kernel: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(features, features, (1, kernel), padding=(0, kernel // 2), groups=features)

    def forward(self, x: Tensor) -> Tensor:
        return self.depthwise(x.mT.unsqueeze(2)).squeeze(2).mT


class BranchformerLayer(nn.Module):
    """The two-branch E-Branchformer layer, without feed-forward steps: LN(x + linear(z + DW(z))), z = [a, c].

    The global branch is a = self-attention(LN(x)). The local one is c = linear(p·DW(LN(q))), where p and q are the
    halves of GELU(linear(LN(x))), `hidden` wide in all. DW is depthwise along the tokens: `kernel` taps in the local
    branch, 3 in the merge. (batch, tokens, features) -> the same shape.
    """

    def __init__(self, features: int, heads: int = 8, hidden: int = 512, kernel: int = 7, dropout: float = 0.1) -> None:
        super().__init__()
        if hidden % 2 or kernel % 2 == 0:
            raise ModelError(f"BranchformerLayer needs an even `hidden` and an odd `kernel`, not {hidden} and {kernel}")
        self.attention = nn.Sequential(nn.LayerNorm(features), SelfAttention(features, heads))
        self.expand = nn.Sequential(nn.LayerNorm(features), nn.Linear(features, hidden), nn.GELU())
        self.gate = nn.Sequential(nn.LayerNorm(hidden // 2), _TokenConvolution(hidden // 2, kernel))
        self.project = nn.Linear(hidden // 2, features)
        self.mix = _TokenConvolution(2 * features, 3)
        self.merge = nn.Linear(2 * features, features)
        self.norm = nn.LayerNorm(features)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        values, gates = self.expand(x).chunk(2, 2)
        branches = self.dropout(torch.cat([self.attention(x), self.project(values * self.gate(gates))], 2))
        return self.norm(x + self.dropout(self.merge(branches + self.mix(branches))))
