"""The layers that the zoo's networks are made of, each usable alone. Maps are (batch, channels, bins, frames)."""

from asczoo.blocks.attention import BranchformerLayer, SelfAttention, TransformerLayer
from asczoo.blocks.convolutions import BSConv, ConvolutionUnit, FrequencyDynamicConv
from asczoo.blocks.gates import ContextGating, CoordinateAttention, Flcam, GatedLinearUnit, SqueezeExcitation
from asczoo.blocks.heads import ConvolutionHead, Detection, Head, LinearHead
from asczoo.blocks.layout import ChannelShuffle, adaptive_average, average
from asczoo.blocks.norms import AdaptiveResidualNorm, GlobalResponseNorm, ResidualNorm, SubSpectralNorm
from asczoo.blocks.recurrent_heads import CRNNHead, MHACRNNHead
from asczoo.blocks.residual import AsymmetricMultiScale, BCResBlock, CPMobileBlock, TFSepBlock

__all__ = [
    "AdaptiveResidualNorm",
    "AsymmetricMultiScale",
    "BCResBlock",
    "BSConv",
    "BranchformerLayer",
    "CPMobileBlock",
    "CRNNHead",
    "ChannelShuffle",
    "ContextGating",
    "ConvolutionHead",
    "ConvolutionUnit",
    "CoordinateAttention",
    "Detection",
    "Flcam",
    "FrequencyDynamicConv",
    "GatedLinearUnit",
    "GlobalResponseNorm",
    "Head",
    "LinearHead",
    "MHACRNNHead",
    "ResidualNorm",
    "SelfAttention",
    "SqueezeExcitation",
    "SubSpectralNorm",
    "TFSepBlock",
    "TransformerLayer",
    "adaptive_average",
    "average",
]
