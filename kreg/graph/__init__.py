"""The one form of a model: the graph, its builder and its evaluator."""
