from kreg.core.device import Device
from kreg.graph.net import Net
from kreg.registry import Registry


def fused(registry: Registry, net: Net, device: Device | None = None) -> Net:
    return net
