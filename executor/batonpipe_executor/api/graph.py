"""For code that writes or inspects a graph: operators' schemas, nodes and their descriptions."""

from ..graph.fingerprint import canonical_text, describe_constants
from ..graph.graph import Graph, Guard, Node, Port, check_visible
from ..graph.operator import COPY, REQUIRED, Kind, Operator, Parameter, describe_operator
