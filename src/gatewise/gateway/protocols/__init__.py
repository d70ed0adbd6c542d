"""The three APIs that are routed. A request goes to its upstream in the form in which it came."""

from gatewise.gateway.protocols.base import Protocol, ProtocolName
from gatewise.gateway.protocols.chat import ChatCompletions
from gatewise.gateway.protocols.messages import Messages
from gatewise.gateway.protocols.responses import Responses

PROTOCOLS: dict[ProtocolName, Protocol] = {
    protocol.name: protocol for protocol in (ChatCompletions(), Responses(), Messages())
}
