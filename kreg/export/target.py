from kreg.runtime.profiles import read_target

__all__ = ["read_target"]
