"""A scripted provider on loopback, which refuses the conversations that real ones refuse."""

from .script import PRICE, Call, Exchange, Refusal, Turn
from .server import KEY, StandIn

__all__ = ["KEY", "PRICE", "Call", "Exchange", "Refusal", "StandIn", "Turn"]
